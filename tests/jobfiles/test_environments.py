"""These tests cover which of the submitter's variables a job keeps."""

from tracker.jobfiles.environments import EnvironmentFile


def test_a_job_inherits_every_variable_except_those_that_describe_its_submitter(tmp_path):
    of_the_submitter = {"TRACKER_JOB_ID": "7", "TRACKER_ARRAY_INDEX": "2", "TRACKER_PARAM_x": "1"}
    of_the_user = {"TRACKER_JOB_IDS": "7,8", "TRACKER_ARRAY_INDEXES": "2,3", "TRACKER_PARAMS": "x"}
    environments = EnvironmentFile(tmp_path, of_the_submitter | of_the_user)

    reference = environments.add({}, export=True, defaults=())

    assert environments[reference].variables == of_the_user
