import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from broker_daemon.model import ostext, templates
from broker_daemon.model.errors import BrokerError
from broker_daemon.model.principals import Principal


@settings(derandomize=True)
@given(st.binary().filter(lambda raw: b"\0" not in raw))
def test_any_bytes_survive_json(raw):
    wire = ostext.to_wire(raw)
    ostext.check_wire(wire)
    assert ostext.from_wire(wire.encode().decode()) == raw


def test_a_real_nul_is_refused_at_both_ends():
    with pytest.raises(BrokerError, match="NUL"):
        ostext.to_wire("a\0e9")
    with pytest.raises(BrokerError, match="NUL"):
        ostext.check_wire("a\0b")


def test_output_placeholders():
    path = templates.output_path(
        "%x/%j-%A-%3a-%u-%N-%%j-%q", job_id=7, index=4, name="../a", user="ann", host="n1"
    )
    assert path == ".._a/7_4-7-004-ann-n1-%j-%q"


@pytest.mark.parametrize("login", ["alice", "robot.r2", "user.", "user.a/b", "user.a+", "user.#", "user.a:b"])
def test_a_bad_login_is_refused(login):
    with pytest.raises(BrokerError):
        Principal.parse(login)
