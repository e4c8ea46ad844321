"""This module imitates GitHub's comments, commit statuses and App tokens.

It rejects the requests that GitHub would reject but Gitea accepts.
"""

import re
from datetime import timedelta
from functools import cache
from itertools import count

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.server import Answer, FakeServer

REPO, PULL, SHA = "acme/solver", "7", "ab" * 20
TOKEN, WORKFLOW_TOKEN = "ghp_0123456789secret", "ghs_0123456789workflow"
USER, BOT = "tracker-user", "builder[bot]"
APP_ID, INSTALLATION_ID = 11, 22
NOT_FOUND = Answer(404, {"message": "Not Found"})
INVALID = Answer(422, {"message": "Validation Failed"})


@cache
def _key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def private_key():
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL)
    return _key().private_bytes(*form, serialization.NoEncryption())


class FakeGitHub(FakeServer):
    """This server lets anyone edit any comment, as a maintainer can.

    Only the tracker's own checks keep it from editing someone else's similar comment.
    """

    def __init__(self, now):
        self.now = now
        self.comments, self.statuses, self.grants = {}, [], {}
        self._ids = count(4_000_000_000)
        super().__init__()

    def add(self, body, author):
        id_ = next(self._ids)
        user = author and {"login": author}
        self.comments[id_] = {"id": id_, "body": body, "user": user, "html_url": f"https://h/{id_}"}
        return id_

    @property
    def bodies(self):
        return [comment["body"] for comment in self.comments.values()]

    @property
    def writes(self):
        return [r.method for r in self.requests if r.method != "GET" and "comments" in r.path]

    def answer(self, request):
        assert request.headers["Accept"] == "application/vnd.github+json"
        assert request.headers["X-GitHub-Api-Version"] == "2022-11-28"
        scheme, token = request.headers["Authorization"].split()
        assert scheme == "Bearer"
        line = f"{request.method} {request.path}"
        if request.path.startswith("/app"):
            return self._for_the_app(line, token)
        granted = {it: BOT for it, until in self.grants.items() if self.now() < until}
        login = {TOKEN: USER, WORKFLOW_TOKEN: "github-actions[bot]", **granted}.get(token)
        if login is None:
            return Answer(401, {"message": f"Bad credentials: {token}"})
        if line == "GET /user":
            refusal = Answer(403, {"message": "Resource not accessible by integration"})
            return Answer(200, {"login": login}) if login == USER else refusal
        if line == f"GET /repos/{REPO}/issues/{PULL}/comments":
            return self._page(request)
        if line == f"POST /repos/{REPO}/issues/{PULL}/comments":
            return self._refuse(request) or Answer(
                201, self.comments[self.add(request.json["body"], login)]
            )
        if one := re.fullmatch(rf"(GET|PATCH) /repos/{REPO}/issues/comments/(\d+)", line):
            return self._one(request, self.comments.get(int(one[2])))
        if line.startswith(f"POST /repos/{REPO}/statuses/"):
            return self._status(request.json) if line.endswith(SHA) else INVALID
        return NOT_FOUND

    def _for_the_app(self, line, token):
        by_our_clock = {"verify_exp": False, "verify_iat": False}
        claims = jwt.decode(token, _key().public_key(), ["RS256"], by_our_clock)
        now = self.now().timestamp()
        assert claims["iat"] < now < claims["exp"] <= now + 600
        if claims["iss"] != str(APP_ID):
            return Answer(401, {"message": "Integration not found"})
        if line == "GET /app":
            return Answer(200, {"slug": BOT.removesuffix("[bot]")})
        if line != f"POST /app/installations/{INSTALLATION_ID}/access_tokens":
            return NOT_FOUND
        token, until = f"ghs_{next(self._ids)}", self.now() + timedelta(hours=1)
        self.grants[token] = until
        return Answer(201, {"token": token, "expires_at": f"{until:%Y-%m-%dT%H:%M:%SZ}"})

    def _page(self, request):
        size = min(int(request.query.get("per_page", [30])[0]), 100)
        page = int(request.query.get("page", [1])[0])
        comments = list(self.comments.values())
        link = f'<{self.url}{request.path}?per_page={size}&page={page + 1}>; rel="next"'
        headers = {"Link": link} if len(comments) > page * size else {}
        return Answer(200, comments[(page - 1) * size : page * size], headers)

    def _one(self, request, comment):
        if comment is None:
            return NOT_FOUND
        if request.method == "PATCH":
            if refusal := self._refuse(request):
                return refusal
            comment["body"] = request.json["body"]
        return Answer(200, comment)

    def _refuse(self, request):
        assert request.json.keys() == {"body"}
        return None if 0 < len(request.json["body"]) <= 65_536 else INVALID

    def _status(self, status):
        assert status.keys() <= {"state", "context", "description", "target_url"}
        is_valid = (
            status["state"] in ("error", "failure", "pending", "success")
            and len(status["description"]) <= 140
            and len(status["context"]) <= 255
            and max(status["description"] + status["context"]) <= "\uffff"
        )
        if not is_valid:
            return INVALID
        self.statuses.append(status)
        return Answer(201, status)
