"""The choice of instruction set: by default, the widest that the processor has."""


def list_instruction_sets():
    """Return the instruction sets that this processor can use, slowest first."""
    return ["portable"] + ["avx2"] * bool(HAS_AVX2) + ["avx512"] * bool(HAS_AVX2 and HAS_AVX512)


def use_instruction_set(name):
    """Force one of `list_instruction_sets()`. All give the same bits."""
    global chosen_variant
    if name not in list_instruction_sets():
        raise ValueError(f"name must be one of {list_instruction_sets()}, got {name!r}")
    chosen_variant = list_instruction_sets().index(name)


use_instruction_set(list_instruction_sets().pop())
