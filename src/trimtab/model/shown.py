"""How the objects that users hold print."""


class Shown:
    """`repr` is one line, for messages. `print` and notebooks show what the object holds."""

    def __str__(self) -> str:
        from ..output.summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ..output.summary import as_html

        return as_html(self)
