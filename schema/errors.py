"""The error that a bad model raises, and a safe way to print a model's text."""


class ModelError(ValueError):
    """A model is damaged, contradicts itself, or needs something that minirt lacks."""


def escape_controls(text: str) -> str:
    """`text` with its control and escape characters made visible, so that a terminal only shows it."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
