"""The rules of GPU spill-over, and the reading of what they are given."""

import pytest

from tracker.schedulers.base import QueryFailedError
from tracker.schedulers.slurm import inventory
from tracker.schedulers.slurm.inventory import Node, PendingJob
from tracker.sources.buildkite import spill
from tracker.sources.buildkite.spill import Load, Need, Preferences

SITE = Preferences("p100", ["v100", "h100"], threshold=2)
GPU = frozenset(["gpu"])


def node(name, state="MIXED", partition="gpu", features="", **free):
    sets = (state.split("+"), [partition], features.split())
    return Node(name, *map(frozenset, sets), free)


def load(*nodes, waiting=3):
    return Load({it.name: it for it in nodes}, [PendingJob(GPU, frozenset(["p100"]))] * waiting)


def chosen(*nodes, waiting=3, **need):
    return spill.choose(Need(2, GPU, **need), load(*nodes, waiting=waiting), SITE).gpu_type


OTHERS = (node("h", h100=4), node("v", v100=2))


def test_the_default_is_kept_while_one_node_has_enough_of_it():
    assert chosen(node("a", p100=2), *OTHERS) == "p100"
    assert chosen(node("a", p100=1), node("b", p100=1), *OTHERS) == "v100"


@pytest.mark.parametrize(("waiting", "gpu_type"), [(2, "p100"), (3, "v100")])
def test_more_jobs_than_the_threshold_must_be_pending(waiting, gpu_type):
    assert chosen(*OTHERS, waiting=waiting) == gpu_type


def test_only_jobs_for_that_type_in_the_steps_partitions_count():
    rows = "gpu|gres:gpu:p100:2|N/A|\ncpu,gpu|N/A|gres/gpu:p100=1|\ngpu|gres/gpu:p100|\n"
    rows += "cpu|gres:gpu:p100:1|\ngpu|gres:gpu:p100x:1|\ngpu|gres:gpu:2|\ngpu|N/A|\n"
    assert spill.count_pending(inventory.parse_pending(rows), "p100", GPU) == 3


def test_the_first_other_type_with_room_is_taken_or_else_the_default():
    assert chosen(node("v", v100=1), node("h", h100=2), node("x", a100=8)) == "h100"
    assert chosen(node("v", v100=1), node("x", a100=8)) == "p100"


@pytest.mark.parametrize(
    "unusable",
    [
        *({"state": f"IDLE+{flag}"} for flag in ("DRAIN", "COMPLETING", "MAINTENANCE", "FAIL")),
        *({"state": state} for state in ("DOWN", "IDLE+NOT_RESPONDING", "IDLE+RESERVED", "FUTURE")),
        {"partition": "other"},
    ],
)
def test_a_node_that_cannot_take_the_step_does_not_count(unusable):
    assert chosen(node("a", **unusable, p100=4), *OTHERS) == "v100"
    assert chosen(node("v", **unusable, v100=4)) == "p100"


def test_a_node_that_is_powered_down_to_save_energy_counts():
    assert chosen(node("v", "IDLE+CLOUD+POWERED_DOWN", v100=2)) == "v100"


def test_the_sites_reservation_counts_for_the_default_type_alone():
    assert chosen(node("a", "IDLE+RESERVED", p100=2), *OTHERS, reserved={"a"}) == "p100"
    assert chosen(node("a", "IDLE+RESERVED+DRAIN", p100=2), *OTHERS, reserved={"a"}) == "v100"
    assert chosen(node("v", "IDLE+RESERVED", v100=2), reserved={"v"}) == "p100"


def test_a_step_moves_only_to_nodes_that_it_may_use():
    assert chosen(node("a", p100=2), *OTHERS, excluded={"a", "v"}) == "h100"
    assert chosen(*OTHERS, nodelist={"a"}) == "p100"
    assert chosen(*OTHERS, node("x", features="ib", h100=2), constraint="ib") == "h100"


@pytest.mark.parametrize(
    ("constraint", "fits"),
    [
        ("a&b", True),
        ("a,c", False),
        ("c|b", True),
        ("c|d", False),
        ("a|b&c", False),
        ("a*2", False),
    ],
)
def test_constraints(constraint, fits):
    assert spill.satisfies(frozenset("ab"), constraint) is fits


def test_each_step_of_a_pass_leaves_less_for_the_next():
    now, need, types = load(node("a", p100=2), *OTHERS, waiting=1), Need(2, GPU), []
    for _ in range(7):
        choice = spill.choose(need, now, SITE)
        now = spill.after(choice, need, now)
        types.append(choice.gpu_type)
    assert types == ["p100", "p100", "p100", "v100", "h100", "h100", "p100"]


def test_a_nodes_line():
    line = (
        "NodeName=g1 AvailableFeatures=ib,fast Gres=gpu:a100:2(S:0),gpu:a100:2(S:1),gpu:1g.5gb:7,"
        "shard:a100:8 GresUsed=gpu:a100:3(IDX:0,2-3),gpu:1g.5gb:0(IDX:N/A) OS=Linux 6.1 #1 SMP "
        "State=MIXED+DRAIN Partitions=gpu,all Reason=was State=IDLE\nand a second line\n"
    )
    assert inventory.parse_nodes(line) == {
        "g1": ("g1", {"MIXED", "DRAIN"}, {"gpu", "all"}, {"ib", "fast"}, {"a100": 1, "1g.5gb": 7})
    }
    with pytest.raises(QueryFailedError):
        inventory.parse_nodes("No nodes in the system\n")
