"""A second torch device, `sim`, that computes on the CPU but keeps CUDA's rules. It needs no GPU and no compiler.

    device = install()    # then fit on it, and pass the result to refuse_device_tensors; COUNTS has the tallies

It refuses: mixed devices, .numpy() / NumPy / numba on its tensors, CPU generators, ops with no CUDA kernel, integer
matrix products, what needs Triton or NCCL refuses, and results that a CPU-only driver could not unpickle.
It counts, by the product's line: ops, host syncs, uploads and collectives.
`install()` cannot be undone, so use a process of its own.
"""

import functools
import os
import pickle
import re
import sys
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as distributed
from torch.utils._pytree import tree_leaves, tree_map

aten, CPU = torch.ops.aten, torch.device("cpu")
COUNTS = {kind: Counter() for kind in ("op", "sync", "upload", "collective")}
_LIBRARIES = []

_SYNCS = {
    "_local_scalar_dense",
    "nonzero",
    "_unique2",
    "unique_consecutive",
    "unique_dim",
    "bincount",
    "equal",
    "masked_select",
    "_linalg_eigh",
    "_linalg_svd",
    "_linalg_check_errors",
    "repeat_interleave",
}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_TAKE_CPU_SCALARS = _INDEXING | {"masked_fill", "masked_fill_", "fill_", "index_fill_", "where", "lerp_"}
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "mv", "addmv", "dot"}
_NO_KERNEL = {"detach", "empty_like", "new_empty", "new_empty_strided", "_unsafe_view", "_local_scalar_dense"}
_NCCL_TYPES = {
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
}


class DeviceFault(RuntimeError):
    """What CUDA would refuse."""


def _count(kind, name):
    frame = sys._getframe(1)
    while frame and ("backlist" not in frame.f_code.co_filename or frame.f_code.co_name in ("tensor", "sum_array")):
        frame = frame.f_back
    place = f"{frame.f_code.co_filename.rpartition('methods/')[2]}:{frame.f_lineno}" if frame else "?"
    COUNTS[kind][name, place] += 1


class Sim(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host):
        self = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=torch.device("sim", 0)
        )
        self.host = host
        return self

    def __repr__(self):
        return f"Sim({self.host})"

    def numpy(self, *, force=False):
        if not force:
            raise DeviceFault("can't convert a device tensor to numpy. Use Tensor.cpu() first")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.detach().cpu().tolist()

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = self.detach().clone().requires_grad_(self.requires_grad)
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __reduce_ex__(self, protocol):
        """torch.save works, as if it were loaded with map_location="cpu"."""
        return self.detach().cpu().__reduce_ex__(protocol)

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), op.overloadpacket.__name__
        _check(op, name, args, kwargs)
        leaves = tree_leaves((args, kwargs))
        wrappers = {id(one.host): one for one in leaves if isinstance(one, Sim)}
        leaving = kwargs.get("device") == CPU
        if leaving and name == "_to_copy":
            _count("sync", "download")
        elif name == "copy_" and not all(isinstance(one, Sim) for one in args[:2]):
            _count("upload" if isinstance(args[0], Sim) else "sync", "copy_")
            if isinstance(args[0], Sim) and not (args[2:] == (True,) and getattr(args[1], "pinned", False)):
                _count("sync", "blocking upload")
        elif not op.is_view and name not in _NO_KERNEL:
            _count("op", name)
        host_args, host_kwargs = tree_map(_to_host, (args, kwargs))
        result = op(*host_args, **host_kwargs)
        if leaving or (name == "copy_" and not isinstance(args[0], Sim)):
            return result

        def wrap(one):
            if not isinstance(one, torch.Tensor):
                return one
            if op._schema.is_mutable and (known := wrappers.get(id(one))) is not None:
                if (known.shape, known.stride()) != (one.shape, one.stride()):  # squeeze_, transpose_, out=
                    with torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
                        torch._C._set_meta_in_tls_dispatch_include(True)
                        aten.set_.source_Storage_storage_offset(
                            known, Sim(one).untyped_storage(), one.storage_offset(), one.shape, one.stride()
                        )
                return known
            return Sim(one)

        return tree_map(wrap, result)


def _to_host(one):
    return one.host if isinstance(one, Sim) else CPU if isinstance(one, torch.device) else one


def _check(op, name, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    if any(isinstance(one, torch.Generator) for one in leaves):
        raise DeviceFault(f"{op}: expected a device generator, but found 'cpu'")
    if name in _cpu_only_ops():
        raise DeviceFault(f"{op} has no CUDA kernel")
    if name in _PRODUCTS and not args[-1].is_floating_point():
        raise DeviceFault(f"{op} is not implemented for {args[-1].dtype} on CUDA")
    indices = [one for one in args[1] if one is not None] if name in _INDEXING else []
    for one in leaves:
        if not isinstance(one, torch.Tensor) or isinstance(one, Sim) or name == "copy_":
            continue
        if any(one is index for index in indices) and isinstance(args[0], Sim):
            _count("sync", "CPU index")
            continue
        written = one is args[0] and (op._schema.is_mutable or name in _INDEXING)
        if (
            one.ndim
            or written
            or not (
                torch.Tag.pointwise in op.tags
                or name in _TAKE_CPU_SCALARS
                or name.rstrip("_") in ("add", "sub", "mul", "div")
                or "_foreach" in name
            )
        ):
            raise DeviceFault(f"{op}: expected all tensors on one device, but found sim and cpu {tuple(one.shape)}")
        if name in _INDEXING:
            _count("sync", "CPU value")
    if name in _SYNCS or any(index.dtype == torch.bool for index in indices):
        _count("sync", name)
    if name == "bmm" and args[0].shape[2] == 1:
        raise DeviceFault("torch hands an outer product to Triton, which needs a C compiler")


@functools.cache
def _cpu_only_ops():
    """From torch's own table of kernels, which the CPU wheel ships too."""
    import torchgen

    table = (Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml").read_text()
    keys = {}
    for entry in table.split("\n- func: ")[1:]:
        found = " ".join(re.findall(r"^    ([A-Za-z, ]+):", entry, re.M))
        keys.setdefault(re.match(r"\w+", entry)[0], set()).update(re.findall(r"\w+", found))
    return {
        name
        for name, own in keys.items()
        if "CPU" in own and "CUDA" not in own and not any(key.startswith("Composite") for key in own)
    }


def _cuda_autocast():
    """CUDA's autocast lists differ from the CPU's. They are read from torch's header."""
    header = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()
    library, key = torch.library.Library("aten", "IMPL"), "AutocastPrivateUse1"
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastPrivateUse1)

    def kernel(op, policy, *args, **kwargs):
        eligible = [
            one
            for one in tree_leaves((args, kwargs))
            if isinstance(one, Sim) and one.is_floating_point() and one.dtype != torch.float64
        ]
        narrow = policy == "LOWER_PRECISION_FP" or (
            policy == "PROMOTE" and all(one.dtype == torch.bfloat16 for one in eligible)
        )
        dtype = torch.bfloat16 if narrow else torch.float32
        with torch._C._ExcludeDispatchKeyGuard(keys):
            narrowed = {id(one): one.to(dtype) for one in eligible}
            args, kwargs = tree_map(lambda one: narrowed.get(id(one), one), (args, kwargs))
            return op(*args, **kwargs)

    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        body = re.search(rf"#define AT_FORALL_{policy}\(_\)(.*?)\n\n", header, re.S)[1]
        for name, overload in re.findall(r"_\((\w+)(?:, (\w+))?\)", body):
            if op := getattr(getattr(aten, name, None), overload or "default", None):
                library.impl(op, functools.partial(kernel, op, policy), key)
    rest = torch.library.Library("_", "IMPL")
    rest.fallback(torch.library.fallthrough_kernel, key)
    _LIBRARIES.extend([library, rest])


def _nccl_rules():
    """Gloo carries the data, after NCCL's checks."""

    def host(tensor):
        if not isinstance(tensor, Sim):
            raise DeviceFault("NCCL: no backend for a CPU tensor")
        if not tensor.is_contiguous() or tensor.dtype not in _NCCL_TYPES:
            raise DeviceFault(f"NCCL: tensors must be contiguous, and of its types: {tensor.stride()} {tensor.dtype}")
        return tensor.host

    def agreed(name, tensor):
        _count("collective", name)
        own = torch.tensor([len(name), tensor.numel(), tensor.element_size()])
        all_gather(everyone := [own.clone() for _ in range(distributed.get_world_size())], own)
        if not all(map(own.equal, everyone)):
            raise DeviceFault(f"NCCL would hang: the workers disagree on {name}: {everyone}")
        return host(tensor)

    all_reduce, all_gather = distributed.all_reduce, distributed.all_gather
    distributed.all_reduce = lambda tensor: all_reduce(agreed("all_reduce", tensor))
    distributed.all_gather = lambda parts, tensor: all_gather(list(map(host, parts)), agreed("gather", tensor))


@functools.cache
def install() -> torch.device:
    from torch.optim import optimizer
    from torch.utils import _foreach_utils
    from torch.utils import backend_registration as backend

    class Module(backend._DummyBackendModule):
        def get_amp_supported_dtype(self):
            return [torch.bfloat16]

    backend._setup_privateuseone_for_python_backend("sim", Module())
    library = torch.library.Library("aten", "IMPL")
    _LIBRARIES.append(library)

    def factory(op, *args, **kwargs):
        if op not in (aten.empty.memory_format, aten.empty_strided.default):
            _count("op", op.overloadpacket.__name__)
        return Sim(op(*args, **kwargs | {"device": CPU, "pin_memory": None}))

    for op in (
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.arange.default,
        aten.arange.start,
        aten.arange.start_step,
        aten.eye.default,
        aten.eye.m,
        aten.triu_indices.default,
    ):
        library.impl(op, functools.partial(factory, op), "PrivateUse1")

    def copy_from(source, target, non_blocking=False):  # torch.tensor(..., device=) copies with __torch_dispatch__ off.
        _count("sync", "blocking upload")
        _to_host(target).copy_(_to_host(source))
        return target

    library.impl("_copy_from", copy_from, "PrivateUse1")

    def pin_memory(self):
        pinned = self.clone()
        pinned.pinned = True
        return pinned

    torch.Tensor.pin_memory = pin_memory
    # As on CUDA: parameters keep their identity in Module.to, and optimizers and clipping take their foreach paths.
    torch.__future__.set_swap_module_params_on_conversion(True)
    for supported in (optimizer._foreach_supported_types, _foreach_utils._foreach_supported_types):
        supported.append(Sim)
    torch.autograd.set_multithreading_enabled(False)
    _cuda_autocast()
    _nccl_rules()
    return torch.device("sim", 0)


def refuse_device_tensors(result):
    """Ray pickles a fit's result for the driver, which may have no GPU."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, one):
            if isinstance(one, Sim):
                raise DeviceFault("a device tensor would be sent to a driver that has no GPU")
            return NotImplemented

    with Path(os.devnull).open("wb") as nowhere:
        Pickler(nowhere).dump(result)


def reset():
    for counter in COUNTS.values():
        counter.clear()
