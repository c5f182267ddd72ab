"""Restoring the names that contain a comma, which list options such as `--cases A,B` have split."""

from collections.abc import Collection, Sequence

from cookietheft.errors import UserError


def rejoin_names(parts: Sequence[str], available: Collection[str], option: str) -> list[str]:
    """Return `parts`, with each run of consecutive parts that spells one of `available` replaced by that name."""
    if len(parts) < 2:
        return list(parts)
    names_by_parts = {tuple(part.strip().casefold() for part in name.split(",")): name for name in sorted(available)}
    keys, names, start = tuple(map(str.casefold, parts)), [], 0
    while start < len(parts):
        end = next((end for end in range(len(parts), start + 1, -1) if keys[start:end] in names_by_parts), start + 1)
        name = names_by_parts[keys[start:end]] if end > start + 1 else parts[start]
        if end > start + 1 and all((key,) in names_by_parts for key in keys[start:end]):
            raise UserError(
                f"in {option}, {name!r} could be one name or the separate names "
                f"{' and '.join(map(repr, parts[start:end]))}; list separate names in another order, "
                "or remove the comma from the name in your files"
            )
        names.append(name)
        start = end
    return names
