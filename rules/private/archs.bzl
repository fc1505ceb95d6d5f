"""Looks an arch list up in a toolchain's table."""

def read_archs(text, archs):
    """Reads an arch list as `src/pipeline/arch.rs` does, which alone explains bad ones.

    Args:
        text: The list; empty for the default.
        archs: The table's `archs`.

    Returns:
        Pairs of a virtual arch and a code, or None if the toolchain cannot build the list.
    """
    known, shares = archs["known"], archs["shares_compiles"]
    codes = {}
    for spec in (text.replace(" ", "").replace("\t", "").strip(";") or archs["default"]).split(";"):
        prefix, _, names = spec.rpartition(":") if shares else ("", "", spec)
        names = names.split(",") if spec else []
        if not all([name in known for name in names]):
            return None
        for name in names:
            lowest = sorted(names, key = lambda other: known[other]["rank"])[0] if shares else name
            virtual = prefix or known[lowest]["virtual"]
            if virtual not in known[name]["made_from"]:
                return None
            codes[(virtual, name if shares else virtual)] = True
    return codes.keys()
