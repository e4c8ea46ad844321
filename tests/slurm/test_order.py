"""Jobs start in the order of their submission, although their sbatch commands may overlap."""

import pytest

pytestmark = pytest.mark.xdist_group("slurm")

JOBS = 60


def test_slurm_gives_each_job_a_lower_priority_than_the_one_before(site, slurm):
    later = ["--begin=now+1hour"]
    jobs = site.api.submit_many([{}] * JOBS, command="true", scheduler_options=later)
    site.run("run", "--once")
    by_priority = slurm.run("squeue", "--noheader", "--sort=-p", "--format=%i").split()
    assert by_priority == [job.native_id for job in site.api.get(jobs)]


def test_singletons_have_their_ids_in_order(site, slurm):
    options = ["--dependency=singleton", "--begin=now+1hour"]
    jobs = site.api.submit_many([{}] * JOBS, command="true", scheduler_options=options)
    site.run("run", "--once")
    ids = [int(job.native_id) for job in site.api.get(jobs)]
    assert ids == sorted(ids)
