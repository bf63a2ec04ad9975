"""The rules of publishing: keys, ownership, sequence numbers, lifetimes, limits and bad input."""

import pytest

from broker_daemon.model.errors import BrokerError, Code
from broker_daemon.protocol import ads as wire
from tests.support.ads import Collector, expr

ALICE, BOB = "user.alice", "user.bob"


def refusal(call, *args, **kwargs):
    with pytest.raises(BrokerError) as raised:
        call(*args, **kwargs)
    return raised.value


def test_an_update_replaces_the_whole_ad_and_is_stamped():
    site = Collector()
    assert site.update({"Name": "a", "Old": 1}, ALICE).inserted == 1
    site.now_s = 1005
    forged = {"name": "a", "New": [1, {"x": expr("y + 1")}], "lastheardfrom": 9, "AuthenticatedIdentity": BOB}
    assert site.update(forged, ALICE).replaced == 1
    assert site.ad("a") == {
        "name": "a",
        "New": [1, {"x": expr("y + 1")}],
        "MyType": "Machine",
        "AuthenticatedIdentity": ALICE,
        "LastHeardFrom": 1005,
        "UpdatesTotal": 2,
        "UpdatesSequenced": 0,
        "UpdatesLost": 0,
    }


def test_values_that_python_calls_equal_stay_apart():
    site = Collector()
    for value in (1, True, 1.0, [1], [True], [1.0], 0, False, "1"):
        site.update({"Name": "a", "X": value})
        assert repr(site.ad("a")["X"]) == repr(value)


@pytest.mark.parametrize(
    ("common", "first", "second", "count"),
    [
        ({"Machine": "m"}, {"SlotID": 1}, {"SlotID": 2}, 2),
        ({"Name": "a"}, {"MyAddress": "<10.0.0.1:1>"}, {"MyAddress": "<10.0.0.2:1>"}, 1),
        ({"Name": "a"}, {"MyType": "Freezer"}, {"MyType": "FREEZER"}, 1),
        ({"Name": "a"}, {"MyType": "Freezer"}, {"MyType": "Storage"}, 2),
        ({"MyType": "Submitter"}, {"Name": "ab", "ScheddName": "c"}, {"Name": "a", "ScheddName": "bc"}, 2),
        ({"MyType": "Scheduler"}, {"Name": "a"}, {"Machine": "a"}, 1),
        ({"MyType": "CkptServer", "Machine": "m"}, {"Name": "a"}, {"Name": "b"}, 1),
        ({"MyType": "Grid", "HashName": "h", "ScheddName": "s"}, {"Owner": "a"}, {"Owner": "b"}, 2),
        ({"MyType": "Negotiator"}, {"Name": "n1"}, {"Name": "n2"}, 1),
    ],
)
def test_keys(common, first, second, count):
    site = Collector()
    site.update([common | first, common | second])
    found = site.query()
    assert len(found) == site.service.count == count
    assert any(ad.items() >= (second | {"MyType": ad["MyType"]}).items() for ad in found)


def test_the_old_spelling_of_submitter_is_coerced():
    site = Collector()
    site.update({"MyType": "submittor", "Name": "alice"})
    assert site.ad("alice", type="Submitter")["MyType"] == "Submitter"


def test_an_ad_belongs_to_its_publisher_until_it_expires():
    site = Collector()
    site.update({"Name": "a"}, ALICE)
    for attempt in (site.update, site.merge):
        assert refusal(attempt, {"Name": "a", "X": 1}, BOB).code is Code.FORBIDDEN
    assert refusal(site.remove, BOB, name="a").code is Code.FORBIDDEN
    assert site.remove(BOB, where="true") == 0
    site.now_s += 901
    assert site.update({"Name": "a"}, BOB).inserted == 1


def test_only_admins_publish_singletons_and_a_bad_one_evicts_nothing():
    site = Collector()
    site.update({"MyType": "LeaseManager", "Name": "n1"})
    assert refusal(site.update, {"MyType": "LeaseManager", "Name": "n2"}, ALICE).code is Code.FORBIDDEN
    refusal(site.update, {"MyType": "LeaseManager", "Name": "n2", "X": expr("1 +")})
    assert site.names() == ["n1"]


def test_a_host_displaces_a_squatter_and_only_its_own_ad_is_schedulable():
    site = Collector(max_ads=2)
    site.update({"Name": "n1", "Cpus": 99, "Requirements": True}, ALICE)
    site.update({"Name": "n2", "Cpus": 99, "Requirements": True}, "host.n1")
    assert site.capacities == {}
    assert not site.merge({"Name": "n1", "LoadAvg": 1}, "host.n1").found
    site.host("n1")
    assert site.capacities == {"n1": {"cpus": 8, "memory": 4096}}
    assert site.ad("n1")["AuthenticatedIdentity"] == "host.n1"


def test_the_daemon_displaces_a_squatter():
    site = Collector(requirements="Ok")
    site.update({"MyType": "Collector", "Name": "lab", "Ok": True}, ALICE)
    site.service.publish_own({"MyType": "Collector", "Name": "lab"}, site.now_ms)
    assert site.ad("lab")["AuthenticatedIdentity"] == "daemon"


def test_an_ad_is_alive_in_the_last_second_of_its_lifetime_and_never_served_later():
    site = Collector()
    site.update([{"Name": "default"}, {"Name": "short", "ClassAdLifetime": expr("5 * 2")}])
    site.host("n1")
    for site.now_s, alive in [(1010, 3), (1011, 2), (1900, 2), (1901, 0)]:
        assert len(site.names()) == alive
    site.service.expire(site.now_ms)
    assert (site.service.count, site.capacities) == (0, {"n1": None})


def sequenced(number, start=1, **more):
    return {"Name": "a", "DaemonStartTime": start, "UpdateSequenceNumber": number, **more}


def test_lost_updates_are_counted_and_a_late_one_is_ignored():
    site = Collector()
    site.update([sequenced(1), sequenced(2), sequenced(5)])
    assert site.names("UpdatesTotal == 3 && UpdatesSequenced == 2 && UpdatesLost == 2") == ["a"]
    assert site.update(sequenced(4)).late == 1
    assert site.names("UpdateSequenceNumber == 5 && UpdatesLost == 3") == ["a"]
    site.merge(sequenced(7))
    assert site.service.lost_updates == 3


def test_a_restart_is_heard_even_if_the_clock_went_back_but_a_superseded_one_is_not():
    site = Collector()
    site.update(sequenced(9, start=500))
    assert site.update(sequenced(1, start=400)).replaced == 1
    assert site.update(sequenced(10, start=500)).late == 1
    assert site.update({"Name": "a"}).replaced == 1


def test_a_merge_overwrites_only_what_it_names_and_never_inserts():
    site = Collector()
    assert not site.merge({"Name": "a", "X": 1}).found
    site.update({"Name": "a", "TargetType": "Job", "LoadAvg": 1, "Kept": [1]})
    site.merge({"Name": "a", "TargetType": "x", "AuthenticatedIdentity": BOB, "loadavg": 2.5, "New": 3})
    assert site.ad("a", attributes=["TargetType", "AuthenticatedIdentity", "LoadAvg", "Kept", "New"]) == {
        "TargetType": "Job",
        "AuthenticatedIdentity": "user.admin",
        "LoadAvg": 2.5,
        "Kept": [1],
        "New": 3,
    }


def test_a_merge_that_keeps_names_and_types_is_checked_like_any_other():
    site = Collector()
    site.update({"Name": "a", "N": 1, "Text": "", "More": "", "Kept": [1]})
    site.merge({"Name": "a", "n": 2, "Text": "x" * 200_000})
    for change in ({"N": 2**63}, {"More": expr("1 +")}, {"More": "x" * 200_000}):
        refusal(site.merge, {"Name": "a", **change})
    site.merge({"Name": "a", "Text": "", "More": "x" * 200_000})
    assert site.ad("a", attributes=["N", "Text", "Kept"]) == {"N": 2, "Text": "", "Kept": [1]}


def test_only_a_merge_with_a_sequence_number_renews_and_a_gap_is_reported():
    site = Collector(lifetime_s=10)
    site.update(sequenced(1))
    site.now_s += 10
    assert site.merge({"Name": "a", "UpdateSequenceNumber": 2}) == wire.Merged(True)
    site.now_s += 10
    assert site.merge(sequenced(4)) == wire.Merged(True, gap=True)
    assert site.merge(sequenced(3, X=1)) == wire.Merged(True, late=True)
    assert site.merge(sequenced(1, start=2)).gap
    site.now_s += 10
    assert site.merge({"Name": "a", "FromCron": True}).found
    assert site.names("FromCron && X is undefined") == ["a"]
    site.now_s += 1
    assert site.names() == []


def test_an_admins_merge_outlasts_updates_expiry_and_a_crash_until_it_is_undone():
    site = Collector()
    site.host("n1")
    site.merge({"Name": "n1", "Cpus": 2})
    assert site.capacities["n1"]["cpus"] == 2
    site.merge({"Name": "n1", "cpus": 16}, "host.n1")
    assert site.ad("n1")["Cpus"] == 2
    site.now_s += 5000
    site.restart(crash=True)
    site.host("n1")
    assert site.capacities["n1"]["cpus"] == 2
    site.merge({"Name": "n1", "Cpus": None})
    site.restart(crash=True)
    site.host("n1")
    assert site.capacities["n1"]["cpus"] == 8


def test_private_parts_are_for_admins_and_go_with_their_ad():
    site = Collector()
    site.host("n1", MyAddress="<a>", ClaimId="s1", PrivateAd={"Key": "s2"})
    site.merge({"Name": "n1", "LoadAvg": 1}, "host.n1")
    site.restart()
    assert site.query("LoadAvg == 1", private=True) == [
        {"MyType": "Machine", "Name": "n1", "MyAddress": "<a>", "ClaimId": "s1", "Key": "s2"}
    ]
    assert refusal(site.query, by=ALICE, private=True).code is Code.FORBIDDEN
    assert not {"s1", "s2"} & set(str(site.query()).split("'"))
    probe = 'ClaimId isnt undefined || PrivateAd isnt undefined || eval("Key") isnt undefined'
    assert site.names(probe) == []
    assert site.matches(require=probe) == {}
    assert site.remove(where="LoadAvg == 1") == 1
    assert site.query(private=True) == []


def test_an_unreadable_private_part_does_not_undo_the_update():
    site = Collector()
    site.update([{"Name": "a", "PrivateAd": {"X": expr("(")}}, {"Name": "b", "PrivateAd": 5}])
    assert (site.names(), site.query(private=True)) == (["a", "b"], [])


def test_the_sites_requirements_hold_for_updates_and_merges():
    site = Collector(requirements="Cpus > 0")
    site.update({"Name": "a", "Cpus": 1})
    assert "Cpus > 0" in str(refusal(site.update, {"Name": "b"}))
    assert refusal(site.merge, {"Name": "a", "Cpus": 0}).code is Code.REFUSED
    assert "MyAddress" in str(refusal(site.update, {"Name": "b", "Cpus": 1, "StartdIpAddr": "x"}))
    assert site.names("Cpus == 1") == site.names() == ["a"]


def test_a_publishers_ads_are_capped_but_can_be_renewed():
    site = Collector(max_ads_per_publisher=2)
    outcome = site.update([{"Name": name} for name in "abca"], ALICE)
    assert (outcome.inserted, outcome.replaced, [each.index for each in outcome.refused]) == (2, 1, [2])
    site.restart()
    assert "max_ads_per_publisher" in str(refusal(site.update, {"Name": "c"}, ALICE))
    site.remove(ALICE, name="a")
    assert site.update({"Name": "c"}, ALICE).inserted == 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"5", "JSON object"),
        (b'{"Cpus": 1}', "needs Name or Machine"),
        (b'{"Name": 5}', "Name must be a string"),
        (b'{"Name": "/Expr(x)/"}', "not an expression"),
        (b'{"Name": "a", "MyType": ["x"]}', "MyType must be"),
        (b'{"Name": "a", "X": "/Expr(1 +)/"}', "column"),
        (b'{"Name": "a", "X": [{"y": "/Expr(1 +)/"}]}', "column"),
        (b'{"Name": "a", "X": 9223372036854775808}', "64 bits"),
        (b'{"Name": "a", "X": 1e999}', "range"),
        (b'{"Name": "a", "X": "\xff"}', "UTF-8"),
        (b'{"Name": "a", "ClassAdLifetime": "600"}', "number of seconds"),
        (b'{"Name": "a", "": 1}', "cannot name an attribute"),
        (b'{"Name": "a", "X": ' + b"[" * 300 + b"]" * 300 + b"}", "nested"),
        (b'{"Name": "a", "X": "' + b"x" * 300_000 + b'"}', "limit"),
        (b'{"Name": "a"' + b"".join(b',"x%d":1' % n for n in range(3000)) + b"}", "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_ad_is_refused_with_its_cause_and_disturbs_nothing(bad, cause):
    site = Collector()
    site.update({"Name": "a", "X": 1})
    outcome = site.update(b'[{"Name": "b"}, ' + bad + b', {"Name": "c"}]')
    ((index, message),) = [(each.index, each.message) for each in outcome.refused]
    assert (index, outcome.inserted) == (1, 2)
    assert cause in message
    refusal(site.update, bad)
    assert site.names("X == 1") == ["a"]


def test_a_batch_of_costly_ads_is_taken_only_in_part():
    site = Collector()
    outcome = site.update([{"Name": f"a{n}", "X": expr(f'"{"x" * 120_000}" == "{n}"')} for n in range(5)])
    assert outcome.inserted == 2
    assert [(each.index, each.code) for each in outcome.refused] == [(n, Code.BUSY) for n in (2, 3, 4)]
    assert refusal(site.update, {"Name": "lone"}).code is Code.BUSY
    assert site.update({"Name": "lone"}, ALICE).inserted == 1
    site.now_s += 1
    assert site.update({"Name": "later"}).inserted == 1


def test_ads_survive_a_restart_and_keep_their_deadlines():
    site = Collector()
    values = [1, True, 1.0, None, "a", expr("Name"), [1, [2]], {"a": 1}]
    site.update([{"Name": f"a{n}", "X": values[n % 8], "Y": n, "ClassAdLifetime": n} for n in range(300)])
    site.update({"MyType": "Submitter", "Name": "u", "ScheddName": "s"})
    site.host("n1")
    site.remove(where="Y % 7 == 0")
    before = repr(site.query())
    site.restart()
    assert repr(site.query()) == before
    assert list(site.matches()) == ["n1"]
    assert (
        site.update([{"Name": "new"}, {"MyType": "Submitter", "Name": "u", "ScheddName": "s"}]).replaced == 1
    )
    site.now_s += 299
    assert site.names() == ["a299", "n1", "new", "u"]


def test_a_crash_does_not_undo_a_removal():
    site = Collector()
    site.update([{"Name": "a"}, {"Name": "b"}])
    site.restart()
    site.remove(name="a")
    site.restart(crash=True)
    assert site.names() == ["b"]


def test_a_string_that_no_expression_could_read_is_refused():
    site = Collector()
    site.host("n1")
    with pytest.raises(BrokerError, match="Memory"):
        site.merge({"Name": "n1", "Memory": "\0"}, "host.n1")
    assert site.ad("n1")["Memory"] == 4096
