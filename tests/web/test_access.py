import pytest

from tests.support.viewer import TOKEN, application
from tracker.core.errors import InputError


@pytest.fixture
def token_file(rig):
    file = rig.site.write("token", f"{TOKEN}\n")
    rig.reconfigure(web={"token_file": file})
    return file


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("address", ["/", "/jobs/1", "/metrics"])
def test_the_token_opens_it_as_a_bearer_or_a_password(rig, viewer, token_file, address):
    rig.submit()
    assert viewer.get(address, 401).www_authenticate.type == "basic"
    for reply in (
        viewer.get(address, headers=bearing(TOKEN)),
        viewer.get(address, auth=("", TOKEN)),
    ):
        assert TOKEN not in f"{reply.headers}{reply.text}"
        assert "Set-Cookie" not in reply.headers


def test_nothing_else_does(viewer, token_file, caplog):
    for header in (f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}0", "Bearer é", "Bearer a=b", "Basic !"):
        viewer.get("/", 401, headers={"Authorization": header})
    viewer.get("/", 401, auth=(TOKEN, ""))
    viewer.get(f"/?token={TOKEN}", 401)
    viewer.get("/jobs/7", 401)
    assert TOKEN not in caplog.text


def test_the_health_check_and_the_style_need_none(viewer, token_file):
    assert viewer.get("/healthz").text == "ok\n"
    assert viewer.get("/static/style.css").mimetype == "text/css"


def test_a_new_token_takes_effect_at_once_and_a_missing_one_locks_all_out(rig, token_file):
    client = application(rig).test_client()

    def answers():
        tokens = (TOKEN, TOKEN[::-1], "")
        return [client.get("/", headers=bearing(token)).status_code for token in tokens]

    token_file.write_text(TOKEN[::-1])
    assert answers() == [401, 200, 401]
    token_file.write_text("")
    assert answers() == [503, 503, 503]


def test_a_short_token_is_refused(rig, token_file):
    token_file.write_text("abc")
    with pytest.raises(InputError, match="at least 16 characters"):
        application(rig)


def test_jobs_do_not_get_the_token(rig, token_file, monkeypatch):
    monkeypatch.setenv("PAGE_TOKEN", TOKEN)
    assert "PAGE_TOKEN" not in rig.context.environment
    rig.reconfigure(web={"token_env": "PAGE_TOKEN"})
    assert "PAGE_TOKEN" not in rig.context.environment
    rig.reconfigure(web={})
    assert "PAGE_TOKEN" in rig.context.environment


def test_on_loopback_it_answers_only_to_its_own_names(rig, viewer):
    for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:8470", "[::1]:8470"):
        viewer.get("/", headers={"Host": host})
    for host in ("other.example", "localhost.example", "127.0.0.1.example", "[::1", ""):
        for address in ("/", "/metrics", "/healthz"):
            assert "allowed_hosts" in viewer.get(address, 421, headers={"Host": host}).text
    rig.reconfigure(web={"allowed_hosts": ["Other.example"]})
    viewer.get("/", headers={"Host": "other.example:443"})


def test_elsewhere_names_are_checked_only_if_some_are_listed(rig):
    def answer():
        client = application(rig, host="0.0.0.0", on_loopback=False).test_client()
        return client.get("/", headers={"Host": "login1.example"}).status_code

    assert answer() == 200
    rig.reconfigure(web={"allowed_hosts": ["login2.example"]})
    assert answer() == 421


def test_pages_and_errors_carry_the_policy_and_are_not_stored(viewer):
    for reply in (viewer.get("/"), viewer.get("/none", 404)):
        policy = reply.headers["Content-Security-Policy"]
        assert (policy.startswith("default-src 'none'"), "unsafe" in policy) == (True, False)
        assert reply.headers["Cache-Control"] == "no-store"
