"""The commands that are for images alone."""

from typing import Annotated

import typer

from ptheta.cli.options import (
    Encoding,
    Given,
    ModelFile,
    Opening,
    Scheduler,
    Seed,
    check_image_target,
    opened,
    opens_images,
    say_saved,
)
from ptheta.cli.process import connect

Pictures = Annotated[
    str,
    typer.Argument(
        metavar="IMAGES", help="A picture, a folder or zip of them, or a .npz, .npy or IDX file."
    ),
]
Sheet = Annotated[
    str,
    typer.Option(
        "--output",
        "-o",
        metavar="PATH",
        help="A .png contact sheet, a new folder, or a .npz or .npy file.",
    ),
]
Strength = Annotated[float, typer.Option(metavar="TIMES", help="Scales the change.")]


@opens_images(has_model=False)
def average(
    data: Pictures,
    opening: Opening,
    given: Given = None,
    by: Annotated[
        str | None, typer.Option(metavar="ATTRIBUTE", help="Do it for each of its levels.")
    ] = None,
    statistic: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="mean, median or resampled; by default all three."),
    ] = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
    output: Sheet = "average.png",
    encoding: Encoding = "utf-8",
) -> None:
    """Make the average of some images.

    It needs no model. With --given, it takes only those that have some attributes.
    """
    from ptheta.api.jobs import images as jobs

    check_image_target(output, data)
    images, kinds = opening.open(data, encoding), statistic or jobs.STATISTICS
    connect(scheduler)
    jobs.averages(images.on_dask() if scheduler else images, given or (), by, kinds, seed).save(
        output
    )
    say_saved(output)


@opens_images(has_model=True)
def edit(
    model_file: ModelFile,
    data: Pictures,
    opening: Opening,
    given: Annotated[
        list[str], typer.Option(metavar="ATTRIBUTE=VALUE", help="Such as glasses=true.")
    ],
    strength: Strength = 1.0,
    output: Sheet = "edited.png",
    encoding: Encoding = "utf-8",
) -> None:
    """Add, remove or change attributes of images."""
    from ptheta.api.jobs import images as jobs

    model = opened(model_file, "images")[0]
    check_image_target(output, data, model_file)
    wanted, images = jobs.model_conditions(given, model), opening.open(data, encoding, model)
    edited = model.edit(images, wanted, strength=strength)
    jobs.save_changed(images, edited, ("before", ", ".join(given)), output)
    say_saved(output)


def interpolate(
    model_file: ModelFile,
    first: Annotated[
        str, typer.Argument(metavar="FIRST", help="The picture that the path starts from.")
    ],
    last: Annotated[str, typer.Argument(metavar="LAST", help="The picture that it ends at.")],
    steps: Annotated[
        int, typer.Option("--steps", "-n", metavar="N", help="How many images, ends too.")
    ] = 8,
    output: Sheet = "path.png",
) -> None:
    """Turn one picture into another, step by step."""
    from ptheta.api.jobs import images as jobs

    model = opened(model_file, "images")[0]
    check_image_target(output, first, last, model_file)
    ends = (jobs.Opening().open(path, "utf-8", model) for path in (first, last))
    model.interpolate(*ends, steps).save(output)
    say_saved(output)


@opens_images(has_model=True)
def style(
    model_file: ModelFile,
    data: Pictures,
    reference: Annotated[
        str, typer.Argument(metavar="REFERENCE", help="The picture whose look they take.")
    ],
    opening: Opening,
    strength: Strength = 1.0,
    output: Sheet = "styled.png",
    encoding: Encoding = "utf-8",
) -> None:
    """Give images the colours and textures of a picture."""
    from ptheta.api.jobs import images as jobs

    model = opened(model_file, "images")[0]
    check_image_target(output, data, reference, model_file)
    images = opening.open(data, encoding, model)
    look = jobs.Opening().open(reference, encoding, model)
    styled = model.transfer_style(images, look, strength=strength)
    jobs.save_changed(images, styled, ("before", "styled"), output)
    say_saved(output)
