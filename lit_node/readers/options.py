"""What a user may have to say about a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from lit_node.data.layout import Layout

Names = Sequence[str | int] | str | int | None
Codes = Sequence[str | float] | str | float | None


@dataclass(frozen=True)
class Options:
    """None leaves a matter to the reader. A column may be given by its number, from 0."""

    time: str | None = None
    variables: list[str] | None = None
    series: str | None = None
    inputs: list[str] | None = None
    axes: list[str] | None = None
    periodic: list[str] | None = None
    time_format: str | None = None
    decimal: str | None = None
    missing: list[str] | None = None
    sheet: str | None = None
    # The layout of the trained model that the file is read for, which settles what it can.
    expected: Layout | None = None
    # Then a file without times is a single snapshot.
    one_of_several: bool = False

    @staticmethod
    def of(
        time: str | int | None = None,
        variables: Names = None,
        series: str | int | None = None,
        inputs: Names = None,
        axes: Names = None,
        periodic: Names = None,
        time_format: str | None = None,
        decimal: str | None = None,
        missing: Codes = None,
        sheet: str | int | None = None,
    ) -> "Options":
        time, series, sheet = (None if x is None else str(x) for x in (time, series, sheet))
        return Options(
            time=time,
            variables=as_names(variables),
            series=series,
            inputs=as_names(inputs),
            axes=as_names(axes),
            periodic=as_names(periodic),
            time_format=time_format,
            decimal=decimal,
            missing=as_names(missing),
            sheet=sheet,
        )


def as_names(given: Codes) -> list[str] | None:
    if given is None:
        return None
    return [str(given)] if isinstance(given, str | int | float) else [str(each) for each in given]
