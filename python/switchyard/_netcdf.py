"""A Dataset that can be saved as netCDF, whose rules are narrower than xarray's."""

import json
from typing import Any

import numpy as np
import xarray as xr


def storable(values: Any) -> Any:
    """An array of objects as numbers if they all are, and else as text, where "" is missing."""
    if all(isinstance(value, int | float | np.number | np.bool_) for value in values.flat):
        return values.astype(float)
    texts = ["" if value != value else str(value) for value in values.flat]
    return np.array(texts, object).reshape(values.shape)


class Results(xr.Dataset):  # type: ignore[no-untyped-call]
    """What `open` and `open_sweep` give."""

    __slots__ = ()

    def to_netcdf(self, *arguments: Any, **options: Any) -> Any:
        """Writes "__" for the "/" in a name, `attrs["settings"]` as JSON, and an axis of both
        numbers and words as text."""

        def saved(variables: Any) -> dict[str, xr.Variable]:
            return {
                str(name).replace("/", "__"): xr.Variable(
                    array.dims,
                    storable(array.values) if array.dtype == object else array.values,
                    array.attrs,
                )
                for name, array in variables.items()
            }

        attrs = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in self.attrs.items()}
        plain = xr.Dataset(saved(self.data_vars), saved(self.coords), attrs)
        return plain.to_netcdf(*arguments, **options)
