"""Read how the job declares that its weights are spread over ranks: DDP, both kinds of FSDP, and DTensor."""

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, distributed
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from dumpline.capture.pytorch.collectives import group_name


class Declaration(NamedTuple):
    """This is what one wrapper says about a parameter."""

    replicas: tuple[int, ...]
    """These ranks hold equal copies of this rank's elements."""
    shards: tuple[int, ...] = ()
    """The wrapper divides the parameter among these ranks."""
    ddp: bool = False
    ignored: bool = False
    """True if the job has told the wrapper to leave the parameter alone."""
    local_sgd: bool = False
    """True if the ranks train apart for some steps, and then average their weights."""


def is_distributed() -> bool:
    return bool(distributed.is_available() and distributed.is_initialized())


def find_wrappers(known: Iterable[Module]) -> list[Module]:
    """Return the DDP and FSDP modules among `known`, and all DDP and FSDP wrappers in the process.

    A module has no link to its wrapper, so this searches the heap, which takes some tens of milliseconds.
    """
    fsdp = sys.modules.get("torch.distributed.fsdp")
    kinds: list[Any] = [DistributedDataParallel, *([fsdp.FullyShardedDataParallel] if fsdp else [])]
    for kind in kinds:
        kinds += kind.__subclasses__()
    found = [referrer for referrer in gc.get_referrers(*kinds) if type(referrer) in kinds]
    managers = (*kinds, *([fsdp.FSDPModule] if fsdp else []))
    return list(dict.fromkeys([*found, *(module for module in known if isinstance(module, managers))]))


def declarations_of(wrapper: Any) -> Iterator[tuple[Tensor, Declaration]]:
    """Yield each parameter that the wrapper manages or is told to ignore. One whose constructor failed has none."""
    if isinstance(wrapper, DistributedDataParallel):
        if "_module_parameters" in vars(wrapper):
            states = (state for _, state in getattr(wrapper, "_comm_hooks", ()))
            local_sgd = any(hasattr(state, "start_localSGD_iter") for state in states)
            declaration = Declaration(_ranks_of(wrapper.process_group), ddp=True, local_sgd=local_sgd)
            yield from ((parameter, declaration) for parameter in ddp_parameters(wrapper))
            yield from ((parameter, Declaration((), ignored=True)) for parameter in _ignored_parameters(wrapper))
    elif hasattr(type(wrapper), "_get_fsdp_state"):
        for group in wrapper._get_fsdp_state()._fsdp_param_groups:
            for managed in group.fsdp_params:
                replicas = _ranks_of(getattr(managed.mesh_info, "replicate_process_group", None))
                shards = _ranks_of(getattr(managed.mesh_info, "shard_process_group", None))
                yield managed.sharded_param, Declaration(replicas, shards)
    elif handle := vars(wrapper).get("_handle"):
        ranks, between_hosts = _ranks_of(wrapper.process_group), _ranks_of(vars(wrapper).get("_inter_node_pg"))
        declaration = Declaration(between_hosts, ranks) if handle.uses_sharded_strategy else Declaration(ranks)
        yield from ((parameter, declaration) for parameter in (handle.flat_param, *(handle.flat_param._params or ())))


def shards_behind(modules: Iterable[Module]) -> dict[int, Any]:
    """Return FSDP's shards by the ids of their gathered copies, which a module may still hold after an evaluation."""
    states = (module._get_fsdp_state() for module in modules if hasattr(type(module), "_get_fsdp_state"))
    managed = (one for state in states for group in state._fsdp_param_groups for one in group.fsdp_params)
    return {id(one._unsharded_param): one.sharded_param for one in managed if hasattr(one, "_unsharded_param")}


def ddp_parameters(wrapper: Any) -> list[Tensor]:
    return [*wrapper._module_parameters, *wrapper._delay_all_reduce_params]


def _ignored_parameters(wrapper: Any) -> list[Tensor]:
    """DDP lists the parameters whose reduction it only delays among those that it ignores."""
    managed = set(map(id, ddp_parameters(wrapper)))
    listed = (
        parameter for name, parameter in wrapper.module.named_parameters() if name in wrapper.parameters_to_ignore
    )
    return [parameter for parameter in listed if id(parameter) not in managed]


def layout_attributes(parameter: Tensor, declarations: Sequence[Declaration]) -> dict[str, Any]:
    """Return `ddp_ignored`, `local_sgd`, `replicas`, `mesh` and `placements`, where they apply."""
    attributes: dict[str, Any] = {"ddp_ignored": True} if any(said.ignored for said in declarations) else {}
    attributes |= {"local_sgd": True} if any(said.local_sgd for said in declarations) else {}
    if len(ranks := _united([_replicas_in_mesh(parameter), *(said.replicas for said in declarations)])) > 1:
        attributes["replicas"] = group_name(ranks)
    if (mesh := getattr(parameter, "device_mesh", None)) is not None:
        names = mesh.mesh_dim_names or map(str, range(mesh.ndim))
        attributes["mesh"] = tuple(zip(names, mesh.shape, strict=True))
        attributes["placements"] = tuple(map(str, parameter.placements))
    return attributes


def reduction_group(parameter: Tensor, declarations: Iterable[Declaration]) -> str:
    """Return the ranks whose gradients the wrappers may mix into this rank's."""
    groups = [ranks for said in declarations for ranks in (said.replicas, said.shards)]
    return group_name(_united([_replicas_in_mesh(parameter), *groups]) or (0,))


def _ranks_of(group: Any) -> tuple[int, ...]:
    try:
        return () if group is None else tuple(distributed.get_process_group_ranks(group))
    except KeyError:  # the group has been destroyed
        return ()


def _replicas_in_mesh(parameter: Tensor) -> tuple[int, ...]:
    mesh = getattr(parameter, "device_mesh", None)
    if mesh is None or (coordinate := mesh.get_coordinate()) is None:
        return ()
    pairs = zip(parameter.placements, coordinate, strict=True)
    index = tuple(slice(None) if placement.is_replicate() else at for placement, at in pairs)
    return tuple(mesh.mesh[index].flatten().tolist())


def _united(groups: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Return the grid that some groups span. Each has this rank in it, and lies along dimensions of one mesh."""
    united: set[int] = set()
    for group in sorted(filter(None, groups), key=len, reverse=True):
        if not united or united & set(group) != {distributed.get_rank()}:
            united |= set(group)
        else:
            united = {rank + other - distributed.get_rank() for rank in united for other in group}
    return tuple(sorted(united))
