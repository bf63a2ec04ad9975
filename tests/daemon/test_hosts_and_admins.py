from tests.support.daemons import wired_daemon


async def test_nonsense_in_an_exit_is_cut_to_size(tmp_path):
    outcome = {
        "reason": "exit",
        "exit_code": 2**70,
        "cpu_ms": 10**400,
        "peak_memory_kb": -5,
        "message": "x" * 9999,
    }
    async with wired_daemon(tmp_path) as wire:
        await wire.join("n1")
        await wire.result("user.ann", "jobs/offer", command=["x"])
        await wire.report("n1", exits=[{"attempt": wire.attempts("n1")[0], "outcome": outcome}])
        job = await wire.result("user.ann", "jobs/show", id=1)
        assert (job["state"], job["peak_memory_kb"], len(job["message"])) == ("failed", 0, 2000)


async def test_an_admin_reads_anothers_output_but_runs_nothing_as_them(tmp_path):
    step = {"type": "start_step", "step": "s", "command": ["id"]}
    async with wired_daemon(tmp_path) as wire:
        await wire.join("n1")
        await wire.result("user.ann", "jobs/offer", command=["x"])
        wire.send("user.admin", "jobs/call", {"id": 1, "call": {"type": "read_output"}})
        assert (await wire.ask("user.admin", "jobs/call", id=1, call=step))["error"]["code"] == "forbidden"
        [relayed] = [text for channel, text in wire.heard["host.n1"] if channel == "calls"]
        assert b"read_output" in relayed


async def test_a_range_of_tasks_ends_as_the_worst_of_them(tmp_path):
    async with wired_daemon(tmp_path) as wire:
        await wire.join("n1")
        await wire.result("user.ann", "jobs/offer", command=["x"], array="1-4")
        exits = [
            {"attempt": attempt, "outcome": {"reason": "exit", "exit_code": code}}
            for attempt, code in zip(wire.attempts("n1"), (0, 7, 0, 0), strict=True)
        ]
        await wire.report("n1", exits=exits)
        progress = await wire.result("user.ann", "jobs/wait", ids=["1_[1-4]", "1_[1-3:2]"])
        assert [job["exit_code"] for job in progress["jobs"]] == [7, 0]
