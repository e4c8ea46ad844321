"""Real Slurm and a real Gitea carry jobs from their hold to their last comment."""

import pytest
import requests

from tests.support import eessi, sandboxes
from tests.support.site import eventually

pytestmark = pytest.mark.xdist_group("slurm")


class Gitea:
    def __init__(self, environment):
        names = ("API", "TOKEN", "OTHER_TOKEN", "REPO", "PR", "SHA")
        values = (environment[f"GITEA_SANDBOX_{name}"] for name in names)
        self.api, self.token, self.other_token, self.repo, self.pull, self.sha = values

    def call(self, method, path, token=None, **body):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        url = f"{self.api}/repos/{self.repo}/{path}"
        reply = requests.request(method, url, headers=headers, json=body or None, timeout=30)
        reply.raise_for_status()
        return reply.content and reply.json()

    def post(self, body, token=None):
        return self.call("POST", f"issues/{self.pull}/comments", token, body=body)["id"]

    def comments(self):
        return {it["id"]: it["body"] for it in self.call("GET", f"issues/{self.pull}/comments")}


@pytest.fixture(scope="module")
def gitea_sandbox():
    with sandboxes.started("gitea") as sandbox:
        yield Gitea(sandbox.environment)


@pytest.fixture
def gitea(gitea_sandbox, site, monkeypatch):
    gitea = gitea_sandbox
    monkeypatch.setenv("PR_TOKEN", gitea.token)
    pr = {"kind": "github", "api_url": gitea.api, "token_env": "PR_TOKEN", "write_interval": "0s"}
    bot = {"kind": "eessi", "cluster": "hpc", "reporter": "pr", "poll_interval": "1s"}
    bot["job_ids_dir"] = site.folder / "ids"
    site.configure(
        settings={"reporters": {"pr": pr}, "sources": {"bot": bot}},
        hpc={"scheduler": "slurm", "poll_interval": "1s", "check_grace": "1s"},
    )
    yield gitea
    for comment in gitea.comments():
        gitea.call("DELETE", f"issues/comments/{comment}")


def test_a_good_and_a_bad_build(site, slurm, gitea):
    def submit(name, script):
        folder = site.folder / f"pr 1/{name} build"
        folder.mkdir(parents=True)
        arguments = ("--parsable", "--hold", f"--chdir={folder}", f"--wrap={script}")
        return folder, slurm.run("sbatch", *arguments)

    good_folder, good = submit("good", f"printf '{eessi.GOOD_OUTPUT}'; echo x > {eessi.TARBALL}")
    bad_folder, bad = submit("bad", "echo 'No missing modules!'")
    _, private = submit("private", "true")
    good_comment = gitea.post(eessi.first_comment(good))
    bad_comment = gitea.post(eessi.first_comment(bad))
    look_alike = gitea.post(eessi.first_comment(bad), gitea.other_token)
    eessi.write_metadata(good_folder, good, gitea.repo, gitea.pull, good_comment)
    site.start("run")
    eventually(site.api.list)
    eessi.write_metadata(bad_folder, bad, gitea.repo, gitea.pull)

    eventually(lambda: "".join(gitea.comments().values()).count("|finished|") == 2)
    comments = gitea.comments()
    assert comments.keys() == {good_comment, bad_comment, look_alike}
    assert comments[look_alike] == eessi.first_comment(bad)
    for comment, word in ((good_comment, "SUCCESS"), (bad_comment, "FAILURE")):
        assert eessi.statuses(comments[comment]) == ["released", "running", "finished"]
        assert eessi.result(comments[comment]) == word
    assert eessi.TARBALL in comments[good_comment]
    assert [site.end(1), site.end(2)] == [("finished", None, 0), ("failed", "check_failed", None)]
    assert site.api.get(2).detail == "no tarball message; no tarball"
    assert slurm.run("squeue", "-h", "-j", private, "-o", "%r") == "JobHeldUser"
    eventually(lambda: not any((site.folder / "ids/submitted").iterdir()))
    assert (site.folder / "ids/finished" / bad).readlink() == bad_folder


def test_a_requeued_job_is_judged_by_its_last_run_and_reported(site, slurm, gitea):
    labels = {"github_repo": gitea.repo, "github_pr": gitea.pull, "github_sha": gitea.sha}
    script = (
        'if [ "$SLURM_RESTART_COUNT" ]; then echo "again $PR_TOKEN"; '
        "else echo first; touch begun; sleep 99; fi"
    )
    job = site.api.submit(
        command=script, name="twice", labels=labels, require_line=["^first$", "^again $"]
    ).id
    waiter = site.start("wait", job)
    site.until_exists("begun")
    (first,) = eventually(lambda: [k for k, it in gitea.comments().items() if "running" in it])
    gitea.call("DELETE", f"issues/comments/{first}")
    native_id = site.api.get(job).native_id
    slurm.run("scontrol", "requeue", native_id)
    slurm.start_again(native_id)

    assert waiter.wait(120) == 125
    assert site.run("logs", job).stdout.startswith("first\n")
    assert site.api.get(job).detail == "no line of output matches '^first$'"
    (body,) = gitea.comments().values()
    steps = [line.split("|")[2].split()[0] for line in body.splitlines() if line[:3] == "| 2"]
    assert steps == ["submitted", "running", "requeued", "running", "failed"]
    (status,) = gitea.call("GET", f"commits/{gitea.sha}/status")["statuses"]
    assert (status["context"], status["status"]) == ("tracker/twice", "failure")
