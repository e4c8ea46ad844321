"""This module provides a server that receives webhooks."""

from tests.support.server import Answer, FakeServer

PATH = "/services/T000/s3cr3t-in-the-path"


class FakeHook(FakeServer):
    def __init__(self):
        self.taken = []
        """These are the requests that the server accepted, including repeats."""
        self.answers_by_job = {}
        """A report about a job whose id is in here gets that answer, and is not accepted."""
        super().__init__()
        self.address = self.url + PATH

    def answer(self, request):
        if (request.method, request.path) == ("OPTIONS", "/"):
            return Answer(302, headers={"Location": "http://127.0.0.1:1/welcome"})
        assert (request.method, request.path) == ("POST", PATH)
        message = request.json
        if message.keys() != {"text"}:
            assert message.keys() == {"delivery_id", "event", "job"}
            assert request.headers["X-Tracker-Delivery"] == message["delivery_id"]
            if answer := self.answers_by_job.get(message["job"]["id"]):
                return answer
        self.taken.append(request)
        return Answer(200, b"ok")

    @property
    def events(self):
        return [(request.json["job"]["id"], request.json["event"]) for request in self.taken]
