-- A small site as format 1 stored it. It is never regenerated: every later version must open it whole.
PRAGMA application_id = 1112689490;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE ad_records (
    shelf TEXT NOT NULL,
    type TEXT NOT NULL COLLATE NOCASE,
    part TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (shelf, type, part)
);
INSERT INTO "ad_records" VALUES('hosts','Machine','0',X'929796A44E616D65A443707573A64D656D6F7279B04D616368696E655265736F7572636573AC526571756972656D656E7473AF436C61737341644C69666574696D65910091A26E3191CF4000000000000000917591C09C91A26E31910491CD100091AB43707573204D656D6F727991C391CE05F5E10091A74D616368696E6591A7686F73742E6E3191CE6B49D2009101910091009797A44E616D65A443707573A64D656D6F7279B04D616368696E655265736F7572636573AC526571756972656D656E7473AF436C61737341644C69666574696D65A45261636B910191A26E3291CF400000000000000091CC8191C09D91A26E32910491CD100091AB43707573204D656D6F727991C391CE05F5E10091A2723191A74D616368696E6591A7686F73742E6E3291CE6B49D200910191009100');
INSERT INTO "ad_records" VALUES('ads','Collector','0',X'919796A64D7954797065A44E616D65A8416473546F74616CAD42726F6B657256657273696F6EAF4461656D6F6E537461727454696D65AF436C61737341644C69666574696D65910091A56C6F63616C91CE6B49D219917C91C09C91A9436F6C6C6563746F7291A56C6F63616C910091A5302E312E3091CE6B49D200911991A9436F6C6C6563746F7291A66461656D6F6E91CE6B49D200910191009100');
INSERT INTO "ad_records" VALUES('ads','Negotiator','0',X'919796A64D7954797065A44E616D65AD506C616E6E6564537461727473AD42726F6B657256657273696F6EAF4461656D6F6E537461727454696D65AF436C61737341644C69666574696D65910091A56C6F63616C91CE6B49D21991CC8291C09C91AA4E65676F746961746F7291A56C6F63616C910191A5302E312E3091CE6B49D200911991AA4E65676F746961746F7291A66461656D6F6E91CE6B49D200910191009100');
INSERT INTO "ad_records" VALUES('ads','Scheduler','0',X'919799A64D7954797065A44E616D65A84E756D5573657273AD546F74616C49646C654A6F6273B0546F74616C52756E6E696E674A6F6273AD546F74616C48656C644A6F6273AD42726F6B657256657273696F6EAF4461656D6F6E537461727454696D65AF436C61737341644C69666574696D65910091A56C6F63616C91CE6B49D21991CCB591C09F91A95363686564756C657291A56C6F63616C910091009100910091A5302E312E3091CE6B49D200911991A95363686564756C657291A66461656D6F6E91CE6B49D200910191009100');
INSERT INTO "ad_records" VALUES('ads','Machine','0',X'929796A44E616D65A443707573A64D656D6F7279B04D616368696E655265736F7572636573AC526571756972656D656E7473AF436C61737341644C69666574696D65910091A26E3191CE713FB300917591C09C91A26E31910491CD100091AB43707573204D656D6F727991C391CE05F5E10091A74D616368696E6591A7686F73742E6E3191CE6B49D2009101910091009797A44E616D65A443707573A64D656D6F7279B04D616368696E655265736F7572636573AC526571756972656D656E7473AF436C61737341644C69666574696D65A45261636B910191A26E3291CE713FB30091CC8191C09D91A26E32910491CD100091AB43707573204D656D6F727991C391CE05F5E10091A2723191A74D616368696E6591A7686F73742E6E3291CE6B49D200910191009100');
INSERT INTO "ad_records" VALUES('ads','Freezer','0',X'919794A64D7954797065A44E616D65A743656C73697573AF436C61737341644C69666574696D65910091A56C61622D3291CE6B591440914D91C09A91A7467265657A657291A56C61622D3291CBC053E0000000000091CE000F424091A7467265657A657291A8757365722E616E6E91CE6B49D200910191009100');
CREATE TABLE attachment_uses (digest TEXT PRIMARY KEY, last_job_id INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "attachment_uses" VALUES('ann:3eff30221805c7b436750ab38585bbbc:12',1);
INSERT INTO "attachment_uses" VALUES('ann:900ad6ccdbca04fbc14c483afe6958ca:21',2);
INSERT INTO "attachment_uses" VALUES('bob:0bd88cccb35f64416cca1f8883344d30:49',5);
CREATE TABLE attachments (digest TEXT PRIMARY KEY, content BLOB NOT NULL);
INSERT INTO "attachments" VALUES('ann:3eff30221805c7b436750ab38585bbbc:12',CAST('{"LANG":"C"}' AS BLOB));
INSERT INTO "attachments" VALUES('ann:900ad6ccdbca04fbc14c483afe6958ca:21',CAST('"#!/bin/sh\nexit 3\n"' AS BLOB));
INSERT INTO "attachments" VALUES('bob:0bd88cccb35f64416cca1f8883344d30:49',CAST('{"1":{"arguments":["a"]},"2":{"arguments":["b"]}}' AS BLOB));
CREATE TABLE audit (
        number INTEGER PRIMARY KEY, at_ms INTEGER NOT NULL, admin TEXT NOT NULL, operation TEXT NOT NULL,
        request TEXT NOT NULL
    );
INSERT INTO "audit" VALUES(1,1800000000000,'admin','reservations/add','{"cpus":2,"duration":"2h"}');
INSERT INTO "audit" VALUES(2,1800000000000,'admin','hosts/drain','{"hosts":["n2"],"reason":"new disks"}');
CREATE TABLE charges (
        ended_ms INTEGER, attempt INTEGER, owner TEXT NOT NULL, failed INTEGER NOT NULL,
        seconds REAL NOT NULL, cpus INTEGER NOT NULL, memory_mb INTEGER NOT NULL, gpus INTEGER NOT NULL,
        cpu_s REAL NOT NULL, peak_memory_mb REAL NOT NULL,
        PRIMARY KEY (ended_ms, attempt)
    ) WITHOUT ROWID;
INSERT INTO "charges" VALUES(1800000000000,1800000000000000,'ann',0,0.0,1,1024,0,0.0,0.0);
INSERT INTO "charges" VALUES(1800000000000,1800000000000001,'ann',1,0.0,1,1024,0,0.0,0.0);
INSERT INTO "charges" VALUES(1800000000000,1800000000000002,'ann',0,0.0,1,100,0,0.0,0.0);
CREATE TABLE grants (
        site TEXT, origin_job_id INTEGER, number INTEGER, job_id INTEGER, refusal TEXT, ending BLOB,
        PRIMARY KEY (site, origin_job_id, number)
    ) WITHOUT ROWID;
CREATE TABLE hosts (name TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;
INSERT INTO "hosts" VALUES('n1',CAST('{"name":"n1","capacity":{"cpus":4,"memory":4096},"journal":"n1-1"}' AS BLOB));
INSERT INTO "hosts" VALUES('n2',CAST('{"name":"n2","capacity":{"cpus":4,"memory":4096},"journal":"n2-1","drained":"new disks"}' AS BLOB));
CREATE TABLE jobs (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, name TEXT NOT NULL, queue TEXT,
        is_array INTEGER NOT NULL, submitted_ms INTEGER NOT NULL, state TEXT NOT NULL,
        ended_ms INTEGER NOT NULL, record BLOB NOT NULL
    );
INSERT INTO "jobs" VALUES(1,'ann','done',NULL,0,1800000000000,'succeeded',1800000000000,CAST('{"id":1,"owner":"ann","spec":{"name":"done","needs":{"time_limit_s":86400},"launch":{"command":["work"],"environment":"ann:3eff30221805c7b436750ab38585bbbc:12"},"retry_memory_factor":1.0,"notify":true},"submitted_ms":1800000000000,"state":"succeeded","unstarted":[],"succeeded":1,"started_ms":1800000000000,"ended_ms":1800000000000,"outcome":{"reason":"exit","exit_code":0}}' AS BLOB));
INSERT INTO "jobs" VALUES(2,'ann','broken',NULL,0,1800000000000,'failed',1800000000000,CAST('{"id":2,"owner":"ann","spec":{"name":"broken","needs":{"time_limit_s":86400},"launch":{"command":["work"],"script":"ann:900ad6ccdbca04fbc14c483afe6958ca:21"},"retry_memory_factor":1.0,"notify":true},"submitted_ms":1800000000000,"state":"failed","unstarted":[],"failed":1,"started_ms":1800000000000,"ended_ms":1800000000000,"outcome":{"reason":"exit","exit_code":3}}' AS BLOB));
INSERT INTO "jobs" VALUES(3,'ann','sweep',NULL,1,1800000000000,'running',4611686018427387904,CAST('{"id":3,"owner":"ann","spec":{"name":"sweep","needs":{"memory_mb":100,"time_limit_s":3600},"launch":{"command":["work"]},"array":[[1,6,1]],"max_running":2,"retry_memory_factor":1.0,"notify":true},"submitted_ms":1800000000000,"state":"running","unstarted":[[4,6,1]],"running":2,"succeeded":1,"started_ms":1800000000000,"outcome":{"reason":"exit","exit_code":0}}' AS BLOB));
INSERT INTO "jobs" VALUES(4,'bob','sum',NULL,0,1800000000000,'pending',4611686018427387904,CAST('{"id":4,"owner":"bob","spec":{"name":"sum","needs":{"time_limit_s":86400},"launch":{"command":["work"]},"after":[["success",3,null]],"retry_memory_factor":1.0,"notify":true},"submitted_ms":1800000000000,"awaited":[["success",3,null]]}' AS BLOB));
INSERT INTO "jobs" VALUES(5,'bob','parked',NULL,1,1800000000000,'held',4611686018427387904,CAST('{"id":5,"owner":"bob","spec":{"name":"parked","needs":{"time_limit_s":86400},"launch":{"command":["work"],"items":"bob:0bd88cccb35f64416cca1f8883344d30:49"},"array":[[1,2,1]],"retry_memory_factor":1.0,"notify":true},"submitted_ms":1800000000000,"state":"held","held":true,"unstarted":[[1,2,1]]}' AS BLOB));
INSERT INTO "jobs" VALUES(6,'ann','once',NULL,0,1800000000000,'running',4611686018427387904,CAST('{"id":6,"owner":"ann","spec":{"name":"once","needs":{"time_limit_s":86400},"launch":{"command":["work"]},"retry_memory_factor":1.0,"notify":true},"submitted_ms":1800000000000,"state":"running","unstarted":[],"running":1,"started_ms":1800000000000}' AS BLOB));
CREATE TABLE meta (key TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
INSERT INTO "meta" VALUES('counters',CAST('{"database":1800000000000,"epoch":1800000000000,"next_job_id":7,"next_attempt_id":1800000000000006,"next_reservation_id":2,"forgotten_attempts":[[0,1800000000000000]],"local_jobs":6,"peers":{},"first_job_since_restore":0,"strays_at":{}}' AS BLOB));
INSERT INTO "meta" VALUES('shares',CAST('{"at_ms":1800000000000,"users":{"ann":0.0},"groups":{},"habits":[[["ann",86400,1],2.302585092994046],[["ann",86400,0],2.302585092994046],[["ann",3600,1],2.302585092994046],[["ann",3600,0],2.302585092994046],[["ann",0,0],2.302585092994046]],"backlog":{"peak_cpu_s":86400,"site_cpus":8,"asked_cpu_s":176401.0,"used_cpu_s":1.0,"typical_run_s":21600.0,"at_ms":1800000000000}}' AS BLOB));
CREATE TABLE receipts (
        login TEXT NOT NULL, id TEXT NOT NULL, fingerprint INTEGER NOT NULL, answer BLOB NOT NULL,
        at_ms INTEGER NOT NULL, UNIQUE (login, id)
    );
INSERT INTO "receipts" VALUES('user.ann','r1',-7235537385963005194,CAST('{"id":"6","notes":["No time limit was given, so it is 1d.","No memory size was given, so it is the cores'' share of the host''s memory."]}' AS BLOB),1800000000000);
INSERT INTO "receipts" VALUES('user.admin','d1',-7367435374597865899,CAST('{}' AS BLOB),1800000000000);
CREATE TABLE reservations (
        id INTEGER PRIMARY KEY, owner TEXT NOT NULL, start_ms INTEGER NOT NULL, end_ms INTEGER NOT NULL,
        ended_ms INTEGER, is_archived INTEGER NOT NULL, record BLOB NOT NULL
    );
INSERT INTO "reservations" VALUES(1,'admin',1800000000000,1800007200000,NULL,0,CAST('{"id":1,"owner":"admin","definition":{"arrival_ms":1800000000000,"deadline_ms":1800007200000,"stages":[{"needs":{"cpus":2,"time_limit_s":7200}}]},"accepted_ms":1800000000000,"windows":[{"start_ms":1800000000000,"end_ms":1800007200000,"grants":[["n2",{"cpus":2,"memory":2048}]],"is_degraded":true}]}' AS BLOB));
CREATE TABLE runs (
        ended_ms INTEGER, attempt INTEGER, host TEXT, started_ms INTEGER NOT NULL, job_id INTEGER NOT NULL,
        position INTEGER NOT NULL, cpus INTEGER NOT NULL, state TEXT NOT NULL,
        PRIMARY KEY (ended_ms, attempt, host)
    ) WITHOUT ROWID;
INSERT INTO "runs" VALUES(1800000000000,1800000000000000,'n1',1800000000000,1,0,1,'succeeded');
INSERT INTO "runs" VALUES(1800000000000,1800000000000001,'n1',1800000000000,2,0,1,'failed');
INSERT INTO "runs" VALUES(1800000000000,1800000000000002,'n1',1800000000000,3,1,1,'succeeded');
CREATE TABLE samples (
        at_ms INTEGER PRIMARY KEY, cpus, cpus_used, memory_mb, memory_mb_used, gpus, gpus_used,
        running, pending, held, started, waited_s, longest_wait_s, succeeded, failed
    );
CREATE TABLE tasks (
        job_id INTEGER, position INTEGER, state TEXT NOT NULL, ended_ms INTEGER NOT NULL,
        record BLOB NOT NULL, PRIMARY KEY (job_id, position)
    ) WITHOUT ROWID;
INSERT INTO "tasks" VALUES(1,0,'succeeded',1800000000000,CAST('{"job_id":1,"index":0,"state":"succeeded","attempt":{"id":1800000000000000,"number":1,"grants":[["n1",{"cpus":1,"memory":1024}]],"started_ms":1800000000000,"time_limit_s":86400,"weight":1.0,"outcome":{"reason":"exit","exit_code":0},"ended_ms":1800000000000},"outcome":{"reason":"exit","exit_code":0},"ended_ms":1800000000000}' AS BLOB));
INSERT INTO "tasks" VALUES(2,0,'failed',1800000000000,CAST('{"job_id":2,"index":0,"state":"failed","attempt":{"id":1800000000000001,"number":1,"grants":[["n1",{"cpus":1,"memory":1024}]],"started_ms":1800000000000,"time_limit_s":86400,"weight":1.0,"outcome":{"reason":"exit","exit_code":3},"ended_ms":1800000000000},"outcome":{"reason":"exit","exit_code":3},"ended_ms":1800000000000}' AS BLOB));
INSERT INTO "tasks" VALUES(3,1,'succeeded',1800000000000,CAST('{"job_id":3,"index":1,"state":"succeeded","attempt":{"id":1800000000000002,"number":1,"grants":[["n1",{"cpus":1,"memory":100}]],"started_ms":1800000000000,"time_limit_s":3600,"weight":1.0,"outcome":{"reason":"exit","exit_code":0},"ended_ms":1800000000000},"outcome":{"reason":"exit","exit_code":0},"ended_ms":1800000000000}' AS BLOB));
INSERT INTO "tasks" VALUES(3,2,'running',4611686018427387904,CAST('{"job_id":3,"index":2,"state":"running","attempt":{"id":1800000000000003,"number":1,"grants":[["n1",{"cpus":1,"memory":100}]],"started_ms":1800000000000,"time_limit_s":3600,"weight":1.0,"hosts_left":["n1"]}}' AS BLOB));
INSERT INTO "tasks" VALUES(3,3,'running',4611686018427387904,CAST('{"job_id":3,"index":3,"state":"running","attempt":{"id":1800000000000004,"number":1,"grants":[["n1",{"cpus":1,"memory":100}]],"started_ms":1800000000000,"time_limit_s":3600,"weight":1.0,"hosts_left":["n1"]}}' AS BLOB));
INSERT INTO "tasks" VALUES(6,0,'running',4611686018427387904,CAST('{"job_id":6,"index":0,"state":"running","attempt":{"id":1800000000000005,"number":1,"grants":[["n1",{"cpus":1,"memory":1024}]],"started_ms":1800000000000,"time_limit_s":86400,"weight":1.0,"hosts_left":["n1"]}}' AS BLOB));
CREATE INDEX jobs_by_end ON jobs (ended_ms);
CREATE INDEX jobs_by_owner ON jobs (owner);
CREATE INDEX unfinished_tasks ON tasks (job_id) WHERE ended_ms = 4611686018427387904;
CREATE INDEX reservations_in_memory ON reservations (id) WHERE NOT is_archived;
COMMIT;
