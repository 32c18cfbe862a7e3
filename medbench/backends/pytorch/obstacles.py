"""Why PyTorch cannot use an accelerator, and what to do about it."""

import re
import warnings

import torch

from medbench.errors import first_line

_LEAST_DRIVERS = {"11": 450, "12": 525, "13": 580}  # by CUDA's major version, from NVIDIA's release notes
_OLDEST_GPU = 50  # the lowest compute capability in PyTorch's builds for CUDA 12.6


def cuda_obstacle() -> str | None:
    # PyTorch gives the cause in a warning the first time that it looks, and in an error whenever CUDA is started.
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            if not torch.cuda.is_available():
                if torch.version.cuda is None:
                    return "this PyTorch was built without CUDA. Install a CUDA build"
                torch.cuda.init()
            # ROCm's builds pass for CUDA, but name their architectures otherwise.
            return _kernel_obstacle() if torch.version.cuda else None
        except RuntimeError as error:
            return _driver_obstacle(" ".join([str(error), *(str(each.message) for each in warned)]), error)


def _driver_obstacle(said: str, error: RuntimeError) -> str:
    if found := re.search(r"driver on your system is too old \(found version (\d+)\)", said):
        major, minor = divmod(int(found[1]) // 10, 100)
        least = _LEAST_DRIVERS.get(str(torch.version.cuda).partition(".")[0])
        return (
            f"the NVIDIA driver is too old: it supports CUDA {major}.{minor}, and this PyTorch was built for CUDA "
            f"{torch.version.cuda}. Update the driver{f' to {least} or later' if least else ''}, or replace torch and "
            f"torchvision with their builds for CUDA {major} from pytorch.org"
        )
    if "no NVIDIA driver" in said:
        return "no NVIDIA driver was found. Install one on a machine with a GPU, and check `nvidia-smi`"
    return f"no usable NVIDIA GPU was found ({first_line(error)}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"


def _kernel_obstacle() -> str | None:
    """Machine code (sm_) runs on later GPUs of the same major version, and PTX (compute_) on any later GPU."""
    major, minor = torch.cuda.get_device_capability()
    capability = 10 * major + minor
    built = [(kind, int(code)) for kind, code in re.findall(r"(sm|compute)_(\d+)", str(torch.cuda.get_arch_list()))]
    if not built or any(code <= capability and (kind == "compute" or code // 10 == major) for kind, code in built):
        return None
    oldest = min(code for _, code in built)
    gpu = f"the {torch.cuda.get_device_name()} (compute capability {major}.{minor})"
    if capability > oldest:
        return f"this PyTorch has no kernels for {gpu}. Install a later PyTorch, built for the newest CUDA"
    remedy = (
        "Replace torch and torchvision with their builds for CUDA 12.6, from https://download.pytorch.org/whl/cu126"
        if capability >= _OLDEST_GPU
        else "Use a newer GPU"
    )
    return f"{gpu} is too old for this PyTorch, which needs {oldest / 10} or more. {remedy}"


def ascend_obstacle() -> str | None:
    try:
        import torch_npu
    except ModuleNotFoundError as error:
        return f"{error.name} is missing. Install the torch_npu plug-in and CANN on a machine with an Ascend"
    except (ImportError, OSError, RuntimeError) as error:
        return f"torch_npu does not load ({first_line(error)}). Source CANN's set_env.sh, and match torch's version"
    return None if torch_npu.npu.is_available() else "no Ascend was found. Check `npu-smi info`"


def bfloat16_obstacle(device: str) -> str | None:
    """Hardware that would only emulate it is refused, since that is slower than float32."""
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return None if native else "this GPU has no bfloat16 kernels, which begin at compute capability 8.0"
    if device == "ascend":
        return None if torch.npu.is_bf16_supported() else "this Ascend has no bfloat16 kernels"
    # oneDNN counts any AVX-512 as enough. PyTorch 2.4 cannot tell more.
    emulated = (
        torch.backends.cpu.get_cpu_capability() == "AVX512"
        and not getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)()
    )
    native = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported() and not emulated
    return None if native else "this processor has no bfloat16 instructions, such as avx512_bf16"
