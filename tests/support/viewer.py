"""This module requests pages from a rig's web application, without a socket or a browser."""

import html
import re

from prometheus_client.parser import text_string_to_metric_families

from tracker.web import app
from tracker.web.access import AccessControl

TOKEN = "0123456789abcdef=token"


def application(rig, *, host="127.0.0.1", on_loopback=True):
    return app.create(
        rig.context, AccessControl(rig.context.config.web, host, on_loopback=on_loopback)
    )


def end(rig, state, fields=None, **options):
    """Run a job, and let Slurm end it in this state."""
    job = rig.running(**options)
    rig.slurm.end(state, rig.api.get(job).native_id, **fields or {})
    rig.poll()
    return job


def opt_in(viewer, **settings):
    """Set an access token and these settings of `[web]`, and log the viewer in."""
    viewer.rig.reconfigure(web={"token_file": viewer.rig.site.write("token", TOKEN), **settings})
    viewer.login = {"auth": ("me", TOKEN)}


def _without_markup(text):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", text)).split())


class Viewer:
    """A `Viewer` makes a new application for each request, so that no reply comes from a cache."""

    def __init__(self, rig):
        self.rig = rig
        self.login = {}

    def get(self, address, status=200, **options):
        client = application(self.rig).test_client()
        reply = client.get(address, buffered=True, **self.login | options)
        assert reply.status_code == status, reply.text
        return reply

    def words(self, address, section=None, status=200):
        """Return the text of a page, or of one section, without its markup."""
        text = self.get(address, status).text
        if section:
            text = re.search(rf'<section id="{section}".*?</section>', text, re.DOTALL)[0]
        return _without_markup(text)

    def title(self, address):
        return html.unescape(re.search("<title>(.*?)</title>", self.get(address).text)[1])

    def links(self, address):
        found = re.findall(r'<a [^>]*href="([^"]*)"[^>]*>(.*?)</a>', self.get(address).text)
        return {_without_markup(title): html.unescape(url) for url, title in found}

    def listed(self, address):
        found = re.findall(r'class="name"><a href="/jobs/(\d+)"', self.get(address).text)
        return list(map(int, found))

    def metrics(self):
        """Return the samples, keyed by the name and then the label values, in label name order."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        return {
            (sample.name.removeprefix("tracker_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }
