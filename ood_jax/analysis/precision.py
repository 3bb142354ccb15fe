"""What a report says of the arithmetic behind its figures."""

from ood_jax.sweep import Results
from ood_jax.sweep.records import has_rounded_products

_STATED = {
    "float32": "Precision: float32.",
    "bfloat16": "Precision: bfloat16 in the trained networks' products, and otherwise float32.",
}
_SETTING = "jax_default_matmul_precision"


def precision_notes(results: Results) -> list[str]:
    """The config's precision, if it has one, and anything that made float32 products coarser."""
    config, records = results.about.get("config"), results.records.values()
    stated = _STATED.get(str(config.get("precision"))) if isinstance(config, dict) else None
    notes = [stated] if stated else []
    settings = {record.config.get("jax", {}).get(_SETTING) for record in records}
    for setting in sorted(settings - {None, "highest", "float32"}):
        notes.append(f"{_SETTING} was {setting}, which lets an accelerator round float32 products.")
    if devices := sorted({r.device for r in records if has_rounded_products(r.config, r.device)}):
        notes.append(
            f"An earlier ood_jax made runs on {' and '.join(devices)}, where its networks "
            "multiplied with fewer bits than float32 has."
        )
    return notes
