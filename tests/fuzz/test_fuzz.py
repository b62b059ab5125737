import subprocess
import sys

import pytest

from tests.fuzz.seeds import ROOT
from tests.fuzz.supervisor import Supervisor

FEWEST_SEEDS, MOST_SEEDS = 100, 1000
STAGES = {"parse", "reference", "gpu"}


@pytest.fixture(scope="module")
def supervisor(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("fuzz")) as supervisor:
        yield supervisor


def test_mutated_programs_give_a_result_or_an_error(supervisor):
    """Few mutants get as far as a GPU, and which do changes with the examples."""
    outcomes = []
    for seed in range(MOST_SEEDS):
        outcomes.append(supervisor.attempt(seed))
        if seed >= FEWEST_SEEDS and {outcome.stage for outcome in outcomes} >= STAGES:
            break
    faults = [f"{each.kind}\n{each.text}\n{each.detail}" for each in outcomes if each.kind]
    assert not faults, "\n".join(faults)
    assert {outcome.stage for outcome in outcomes} >= STAGES


def test_a_program_writes_only_inside_the_folder(supervisor):
    for name, is_written in (("inside.npy", True), ("../outside.npy", False)):
        assert not supervisor.attempt(0, f'SAVEARRAY("{name}", ONES(2))').kind
        assert (supervisor.folder / name).exists() == is_written


@pytest.mark.parametrize(("at_end", "offset"), [(True, "size"), (False, "-1")])
def test_a_read_beside_a_guarded_array_ends_the_process(at_end, offset):
    script = f"""
import ctypes, mmap, resource
from tests.fuzz.guarded import _Fenced
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
memory, size = mmap.mmap(-1, 64), 64
start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
copy = _Fenced(start, start + size, {at_end})
print(len(ctypes.string_at(copy.first + copy.lead, size)), flush=True)
ctypes.string_at(copy.first + copy.lead + {offset}, 2)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True)
    assert done.stdout == b"64\n" and done.returncode < 0
