"""Write sample.zarr and days/ beside this file: a made-up sea with a coast, some ice, clouds and missing days."""

from pathlib import Path

import numpy as np
import xarray as xr

DIMENSIONS = ("time", "lat", "lon")


def sea() -> xr.Dataset:
    # Days go missing in two ways: the 7th was never appended, and the 3rd and 4th have no temperatures.
    days = np.array([1, 2, 3, 4, 5, 6, 8, 9])
    time = (np.datetime64("2024-02-29") + days).astype("datetime64[ns]")
    lat, lon = np.linspace(74.75, 45.25, 60), np.linspace(-39.75, 19.75, 120)
    day, y, x = np.meshgrid(days, np.linspace(0, 1, 60), np.linspace(0, 1, 120), indexing="ij")
    water = (x > 0.30 - 0.45 * y) & (x < 0.88 - 0.55 * y + 0.05 * np.sin(14 * y))
    clear = (np.hypot(x - 0.15 - 0.04 * day, 0.6 * (y - 0.6)) > 0.17) & ~np.isin(day, [3, 4])
    temperature = np.where(water & clear, np.round(14 * y + 2 * x - 1, 1), np.nan)
    ice = np.where(water & (y < 0.16 + 0.02 * day), np.round(1 - 2.5 * y, 2), np.nan)
    return xr.Dataset(
        {"sst": (DIMENSIONS, temperature.astype("f4"), {"units": "degC"}), "ice": (DIMENSIONS, ice.astype("f4"))},
        {"time": time, "lat": lat, "lon": lon},
    )


def write_days(folder: Path, dataset: xr.Dataset) -> None:
    """A netCDF file for each day, on a coarser grid."""
    folder.mkdir(exist_ok=True)
    coarse = dataset[["sst"]].thin(lat=4, lon=4)
    for step, day in enumerate(coarse.indexes["time"]):
        coarse.isel(time=[step]).to_netcdf(folder / f"{day:%Y-%m-%d}.nc", format="NETCDF3_CLASSIC")


def main() -> None:
    path, dataset = Path(__file__).with_name("sample.zarr"), sea()
    layout = {"chunks": (1, 10, 10), "shards": (8, 30, 40)}
    # One variable stores its empty chunks, as many archives do, and the other leaves them out.
    dataset[["sst"]].to_zarr(path, mode="w", encoding={"sst": layout}, write_empty_chunks=True, consolidated=False)
    dataset[["ice"]].to_zarr(path, mode="a", encoding={"ice": layout}, write_empty_chunks=False, consolidated=False)
    write_days(path.with_name("days"), dataset)


if __name__ == "__main__":
    main()
