"""Which processor feature an x86-64 or AArch64 instruction needs, and which this machine has."""

import re

from faultlens import arch
from faultlens.model.record import Record


class Feature(Record, frozen=True):
    name: str
    flag: str
    """As /proc/cpuinfo spells it."""


# The first pattern that matches `MNEMONIC OPERANDS` decides.
_BY_NAME = (
    (r"tile|tdp|ldtilecfg|sttilecfg", "AMX", "amx_tile"),
    (r"vdpbf16|vcvtne2?ps2bf16", "AVX-512 BF16", "avx512_bf16"),
    (r"v(add|sub|mul|div|sqrt|fn?m(add|sub)\d{3})[ps]h ", "AVX-512 FP16", "avx512_fp16"),
    (r"vpdp(bus|wss)d.*zmm", "AVX-512 VNNI", "avx512_vnni"),
    (r"vpdp(bus|wss)d", "AVX-VNNI", "avx_vnni"),
    (r"vperm(i2|t2)?b |vpmultishiftqb", "AVX-512 VBMI", "avx512vbmi"),
    (
        r".*(zmm|[xy]mm(1[6-9]|[23]\d)|\{%?k[0-7]\})|k(mov|and|or|xn?or|not|shift)|vpternlog|vmovdq[au]\d",
        "AVX-512",
        "avx512f",
    ),
    (r"vfn?m(add|sub|addsub|subadd)\d{3}", "FMA", "fma"),
    (r"vfn?m(add|sub)[ps][sd] ", "FMA4", "fma4"),
    (r"vp(rot|sha|shl|com)[bwdq] |vpperm|vpcmov|vpmacs", "XOP", "xop"),
    (r"vcvtp[hs]2p[hs]", "F16C", "f16c"),
    (r"vperm(il|2f128)|vptest", "AVX", "avx"),
    (r"vpbroadcast|v(insert|extract|broadcast)i128|vp?gather|vps[lr][la]v|vp\w+ .*ymm", "AVX2", "avx2"),
    (r"v(?!err|erw|mcall)[a-z]", "AVX", "avx"),
    (r"(shlx|shrx|sarx|rorx|mulx|pdep|pext|bzhi)[lq]? ", "BMI2", "bmi2"),
    (r"(andn|bextr|blsi|blsr|blsmsk)[lq]? ", "BMI1", "bmi1"),
    (r"crc32|pcmp[ei]str|pcmpgtq", "SSE4.2", "sse4_2"),
    (
        r"round[ps][sd]|pmulld|p(ins|ext)r[bdq]|pmov[sz]x|ptest|p?blend|pm(in|ax)(s[bd]|u[wd])",
        "SSE4.1",
        "sse4_1",
    ),
    (r"extrq|insertq", "SSE4a", "sse4a"),
    (r"pshufb|palignr|pabs", "SSSE3", "ssse3"),
    (r"popcnt", "POPCNT", "popcnt"),
    (r"sha(1|256)", "SHA", "sha_ni"),
    (r"aes", "AES-NI", "aes"),
)
_BY_ARM_NAME = (
    (r"smstart|smstop|.*\bza[\d\[.]|rdsvl", "SME", "sme"),
    (r".*\b(?:z\d+\.|p\d+[./])|cnt[bhwd] |rdvl|addvl", "SVE", "sve"),
    (r"(?:ld|st)(?:add|clr|eor|set|[su]m(?:ax|in))|swp|cas", "ARMv8.1's LSE atomics", "atomics"),
    (r"ldapr", "ARMv8.3's RCpc loads", "lrcpc"),
    (r"[su]dot", "ARM's dot product extension", "asimddp"),
    (r"(?:s|u|us)mmla|usdot", "ARM's int8 matrix extension", "i8mm"),
    (r"bf(?:dot|mmla|cvt|mlal)", "ARM's BF16 extension", "bf16"),
    (r"f(?:add|sub|mul|div|ml[as]|max|min) v\d+\.[48]h", "ARM's FP16 arithmetic", "asimdhp"),
)
_ARM_REGISTER = r"\b[wxvzqp]\d+\b|^smst"
_EVEX, _VEX = "62", ("c4", "c5")


def disassemble(code: str, machine: str) -> str | None:
    """The first instruction of some hexadecimal code."""
    try:
        data = bytes.fromhex(code)
    except ValueError:
        return None
    return next((found[0] for each in arch.candidates(machine) if (found := each.disassemble(data, 0))), None)


def feature_of(instruction: str | None, code: str = "") -> Feature | None:
    """From the instruction's text where that tells, else from the prefix of its hexadecimal encoding."""
    text = " ".join((instruction or "").split()) + " "
    table = _BY_ARM_NAME if re.search(_ARM_REGISTER, text) else _BY_NAME
    named = next((Feature(name, flag) for pattern, name, flag in table if re.match(pattern, text)), None)
    if table is _BY_ARM_NAME:
        return named
    if code.startswith(_EVEX) and not (named and named.name.startswith("AVX-512")):
        return Feature("AVX-512", "avx512f")
    if named is None and code.startswith(_VEX):
        return Feature("AVX", "avx")
    return named


def cpu_description() -> dict[str, str]:
    """The first processor's fields in /proc/cpuinfo."""
    fields = {}
    try:
        with open("/proc/cpuinfo", errors="replace") as file:
            for line in file:
                if not line.strip():
                    break
                key, _, value = line.partition(":")
                fields[key.strip()] = value.strip()
    except OSError:
        pass
    return fields


def cpu_name() -> str | None:
    """An Arm kernel gives only the numbers of the maker and of the design."""
    fields = cpu_description()
    numbers = [f"{key} {fields[f'CPU {key}']}" for key in ("implementer", "part") if f"CPU {key}" in fields]
    return fields.get("model name") or (f"Arm, {', '.join(numbers)}" if numbers else None)


def cpu_flags() -> frozenset[str]:
    fields = cpu_description()
    return frozenset((fields.get("flags") or fields.get("Features", "")).split())
