"""PostgreSQL as a site provides it: several hosts, and a role with few privileges."""

import json
import os
import shutil
import uuid

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

pytestmark = [pytest.mark.new_database, pytest.mark.sqlite]
PASSWORD = "a%20s%40cret"


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def role(admin):
    name = f"role_{uuid.uuid4().hex}"
    admin.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'a s@cret'")
    admin.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    yield name
    admin.execute(f"DROP OWNED BY {name} CASCADE; DROP ROLE {name}")


@pytest.fixture
def url(site, postgres_url, role):
    """Return the role's URL. Its first host is a directory that has no server's socket."""
    server = conninfo_to_dict(postgres_url)
    hosts = f"{str(site.folder).replace('/', '%2F')}:1,{server['host']}:{server['port']}"
    return f"postgresql://{role}:{PASSWORD}@{hosts}/{server['dbname']}?sslpassword=cret"


def database_finding(site, status):
    findings = json.loads(site.run("doctor", "--json", status=status).stdout)
    assert "cret" not in str(findings)
    return next(finding for finding in findings if finding["check"] == "database")


def test_the_doctor_says_what_a_role_lacks_and_its_fix_works(site, admin, role, url):
    site.env["TRACKER_DATABASE"] = url + "&options=-c%20search_path%3Dabsent"
    assert "cannot create tables" in database_finding(site, 1)["detail"]
    site.env["TRACKER_DATABASE"] = url
    finding = database_finding(site, 1)
    assert "cannot create tables" in finding["detail"]
    admin.execute(finding["fix"].partition("run ")[2])
    assert database_finding(site, 0)["status"] == "ok"

    site.run("db", "upgrade")
    admin.execute(f"REVOKE CREATE ON SCHEMA public FROM {role}")
    assert database_finding(site, 0)["status"] == "warning"
    admin.execute(f"REVOKE INSERT ON tracker_jobs FROM {role}")
    assert "cannot write to the table tracker_jobs" in database_finding(site, 1)["detail"]
    site.env["TRACKER_DATABASE"] = url + "&options=-c%20default_transaction_read_only%3Don"
    assert "read-only" in database_finding(site, 1)["detail"]


def test_a_schema_of_its_own_is_backed_up_with_no_secret_in_sight(site, admin, role, url):
    admin.execute(f'CREATE SCHEMA "Trk" AUTHORIZATION {role}; CREATE TABLE private (x int)')
    spy = site.write("pg_dump", f'#!/bin/sh\necho "$@" >seen\nexec {shutil.which("pg_dump")} "$@"')
    spy.chmod(0o700)
    site.env["PATH"] = f"{site.folder}:{os.environ['PATH']}"
    site.env["TRACKER_DATABASE"] = url + "&options=-c%20search_path%3D%22Trk%22"
    site.submit("--", "true")
    said = site.run("db", "backup", "copy.dump").stderr
    assert "cret" not in said + (site.folder / "seen").read_text()
