"""Gathers kernels that do not depend on each other into teams, each of which is one launch.

Small kernels make teams, and so do the updates of state, whatever their size. The two never mix, so no
write moves ahead of the first, and so none ahead of the verdict. A loop's body has no verdict, so there they
do, and even a pair is worth its compile.
"""

import collections
from collections.abc import Sequence

from absl import logging

from tfbridge.backends.gpu.codegen.teams import write_team
from tfbridge.backends.gpu.devices.base import Device
from tfbridge.backends.gpu.fusion.in_place import StateBuffer, writes_state
from tfbridge.backends.gpu.fusion.kernel_graph import needs
from tfbridge.backends.gpu.kernel_ir.calls import Generated
from tfbridge.backends.gpu.kernel_ir.code import Code
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.tuning.launches import Launches, Planned
from tfbridge.errors import BackendError
from tfbridge.ir import merge_origins

SMALL_BYTES = 16 << 20
"""Below this, a launch and its half-empty waves are a large part of a kernel's time."""
LEAST_MEMBERS = 3
"""Fewer do not repay a compile."""
MOST_ARGUMENTS = 400
MOST_LINES = 600
MOST_WARPS = 8
RECENT_TEAMS = 8
MOST_EARLY_BYTES = 64 << 20
"""What a team's members write, and so keep in memory for longer than they would alone."""


class _Team:
    def __init__(self, first: Planned) -> None:
        self.members = [first]
        self._writes = writes_state(first.kernel)

    def takes(self, other: Planned) -> bool:
        members = [*self.members, other]
        codes = [code for each in members if (code := _team_code(each))]
        written = {buffer for each in self.members for buffer in each.kernel.writes}
        arguments = sum(len(code.arguments) + 3 for code in codes)
        if self._writes:
            # Counted exactly: a pointer that members share, such as the learning rate's, is passed once.
            pointers = [pointer for each in members for pointer in each.launches.each_call[0].pointers]
            arguments -= len(pointers) - len(set(pointers)) + 2 * len(codes) - len(set(codes))
            written = {buffer for buffer in written if not isinstance(buffer, StateBuffer)}
        return (
            arguments <= MOST_ARGUMENTS
            and sum(code.text.count("\n") for code in set(codes)) <= MOST_LINES
            and sum(buffer.type.nbytes for buffer in written) <= MOST_EARLY_BYTES
        )

    def as_one(self) -> Planned:
        kernels = [each.kernel for each in self.members]
        stores = tuple(store for kernel in kernels for store in kernel.stores)
        kernel = Kernel((), (), stores, merge_origins(*(kernel.origins for kernel in kernels)))
        return Planned(kernel, Launches([write_team([each.launches.each_call[0] for each in self.members])]))


def _team_code(planned: Planned) -> Code | None:
    kernel, launches = planned
    call = launches.each_call[0].call
    writes = writes_state(kernel)
    simple = (
        kernel.kind in (Kind.POINTWISE, Kind.SCATTER if writes else Kind.REDUCTION)
        and len(launches.each_call) == 1
        and not launches.setups
    )
    if (
        simple
        and isinstance(call, Generated)
        and (writes or kernel.bytes_moved <= SMALL_BYTES)
        and call.code.warps <= MOST_WARPS
    ):
        return call.code
    return None


def teamed(device: Device, plan: Sequence[Planned], repeated: bool) -> list[Planned]:
    """A kernel moves up to the first of the recent teams before which all that it reads is ready.

    A write of state also stays behind every earlier use of that state.
    """
    teams: list[_Team] = []
    ready: dict[Buffer, int] = {}
    used: dict[Buffer, int] = {}
    recents = {writes: collections.deque[int](maxlen=RECENT_TEAMS) for writes in (False, True)}
    for planned in plan:
        is_small, recent = _team_code(planned) is not None, recents[repeated or writes_state(planned.kernel)]
        inputs_ready = max((ready.get(buffer, -1) for buffer in needs(planned.kernel)), default=-1)
        inputs_ready = max(inputs_ready, *(used.get(buffer, -1) for buffer in planned.kernel.writes))
        open_teams = (at for at in recent if is_small and at > inputs_ready and teams[at].takes(planned))
        if (at := next(open_teams, len(teams))) < len(teams):
            teams[at].members.append(planned)
        else:
            teams.append(_Team(planned))
            recent.extend([at] * is_small)
        for buffer in planned.kernel.writes:
            ready[buffer] = max(ready.get(buffer, -1), at)
        for buffer in [*planned.kernel.writes, *planned.kernel.reads]:
            if isinstance(buffer, StateBuffer):
                used[buffer] = max(used.get(buffer, -1), at)

    joined = {
        team: team.as_one() for team in teams if len(team.members) >= (2 if repeated else LEAST_MEMBERS)
    }
    device.prepare(each.launches.each_call[0].call for each in joined.values())
    runnable = {team: [each] for team, each in joined.items() if _runs(device, each)}
    return [each for team in teams for each in runnable.get(team, team.members)]


def _runs(device: Device, planned: Planned) -> bool:
    try:
        with device:
            device.launcher(planned.launches.each_call[0].call)
    except BackendError as error:
        logging.vlog(1, "tfbridge launches a team's kernels one by one: %s", error)
        return False
    return True
