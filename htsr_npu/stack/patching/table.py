"""The table of patches in docs/reference.md."""

from htsr_npu.stack.patching.registry import load_patches


def markdown_table() -> str:
    """One row for each patch of the registry."""
    rows = ["| Patch | For | Symptom | Cause | Tested by | Drop when |", "|---|---|---|---|---|---|"]
    for patch in load_patches():
        versions = f"{patch.package} " + " or ".join(f"`{each}`" for each in patch.diffs)
        partners = "".join(
            f", with {name} `{each}`" if each else f", with {name}" for name, each in patch.partners.items()
        )
        checked = {"run": "running it", "source": "reading source"}[patch.checked]
        cells = [
            f"[{patch.id}]({patch.upstream})",
            versions + partners,
            patch.symptom + (". A run applies it in memory if the file lacks it." if patch.in_memory else ""),
            patch.cause,
            checked,
            patch.drop_when,
        ]
        rows.append(f"| {' | '.join(cells)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(markdown_table())
