import itertools

import pytest

from app.layers.papers.pyramid import stack_axis
from app.models import Task, build_model
from app.recipes import preset
from app.tuning.settings import Narrowing
from scaleproof.errors import UserError

ONE_WAY = {"try_interpolation": ("bilinear",), "try_gradient": ("exact",)}


def test_the_baseline_is_the_papers_pyramid(sampler_for):
    sampler = sampler_for()
    network = sampler.space.network_for(sampler.space.baseline)
    assert (network.factors, network.kernel_sizes, network.filters) == ((4, 2, 1), (25, 17, 3), 6)
    assert sampler.parameters(sampler.space.baseline) == 111_128
    assert sampler.space.baseline in sampler.space
    assert sampler.space.baseline_title == "the paper's pyramid"


def test_a_pyramid_in_another_order_is_the_same_configuration(sampler_for):
    reordered = sampler_for(network={"factors": (1, 4, 2), "kernel_sizes": (3, 25, 17)}).space
    assert reordered.baseline == sampler_for().space.baseline


def test_a_changed_baseline_is_not_called_the_papers(sampler_for):
    space = sampler_for(network={"filters": 5, "factors": (5, 1), "kernel_sizes": (28, 9)}).space
    assert "paper" not in space.baseline_title
    assert space.baseline in space


@pytest.mark.parametrize("side", [24, 28, 29, 32, 47, 64, 224])
def test_every_kernel_fits_its_factor_and_some_are_padded(sampler_for, side):
    paddings = {
        stack_axis(side, int(dimension.name.removeprefix("kernel_")), kernel).before
        for dimension in sampler_for(shape=(side, side, 3)).space.dimensions
        if dimension.name.startswith("kernel_")
        for kernel in dimension.choices
    }
    assert min(paddings) == 0 < max(paddings)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("sfcnn", (29, 29, 3)),
        ("sfcnn", (28, 41, 1)),
        ("sicnn", (8, 8, 3)),
        ("lenet5", (32, 32, 3)),
        ("robust", (12, 9, 3)),
    ],
)
def test_configurations_build_with_the_parameters_that_were_counted(sampler_for, name, shape):
    sampler = sampler_for(name, shape)
    for values in itertools.islice(sampler.untried([]), 3):
        model = build_model(sampler.space.network_for(values), Task(shape, 10))
        assert model.count_params() == sampler.parameters(values)


def test_a_narrowed_space_gives_each_network_once_and_then_ends(sampler_for):
    sampler = sampler_for(
        try_factors=(2, 1, 2),
        try_kernel_sizes=(3, 17, 19),
        try_filters=(6,),
        try_learning_rate=(1e-3,),
    )
    recipes = [sampler.space.recipe_for(values) for values in sampler.untried([])]
    # Factor 1 alone has three kernels and nothing to upscale; the rest have 3 x 3 ways.
    assert len(recipes) == len(set(recipes)) == 3 + (2 + 2 * 3) * 9


def test_a_cap_that_few_networks_meet_still_finds_them_all(sampler_for):
    limits = {"try_filters": (2,), "try_learning_rate": (1e-3,), **ONE_WAY}
    smallest = {"factors": "1", "kernel_1": 1, "filters": 2, "learning_rate": 1e-3}
    fewest = sampler_for(**limits).parameters(smallest)
    assert list(sampler_for(max_parameters=fewest, **limits).untried([])) == [smallest]
    with pytest.raises(UserError, match=f"The smallest has {fewest:,}"):
        sampler_for(max_parameters=fewest - 1, **limits)


def test_sicnn_searches_its_columns(sampler_for):
    space = sampler_for("sicnn", try_columns=(2,), try_column_sizes=(7, 3, 5)).space
    assert {each.name: each.choices for each in space.dimensions} == {
        "kernel_size": (3, 5, 7),
        "column_sizes": ("3 5", "3 7", "5 7"),
        "flip": ("no", "yes"),
        "learning_rate": (5e-4, 1e-3, 2e-3, 4e-3, 8e-3),
    }
    assert space.network_for(space.baseline) == preset("sicnn").network
    assert space.baseline not in space


def test_other_recipes_search_their_learning_rate(sampler_for):
    (rates,) = sampler_for("plain").space.dimensions
    assert min(rates.choices) < 2e-3 < max(rates.choices)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"name": "lenet5", "try_factors": (2,)}, "--try-factors does not apply to .* lenet5"),
        ({"try_flip": ("no",)}, "--try-flip does not apply"),
        ({"try_stacks": (3,), "try_factors": (1, 2)}, "needs more factors"),
        ({"try_kernel_sizes": (4,)}, "No factor can have a kernel of 4 .* factor 4: 25 27"),
        ({"try_factors": (1, 4), "try_kernel_sizes": (3,)}, "fits factor 4"),
        ({"try_factors": (40,)}, "larger than the input"),
        ({"shape": (28, 40, 1), "try_kernel_sizes": (3,)}, "--image-size"),
        ({"network": {"factors": (2, 2)}}, "its own factor"),
        ({"name": "sicnn", "try_column_sizes": (33,)}, "larger than the input"),
        ({"name": "sicnn", "try_columns": (5,)}, "needs more sizes"),
    ],
)
def test_limits_that_cannot_be_met_are_explained(sampler_for, asked, message):
    with pytest.raises(UserError, match=message):
        sampler_for(**asked)


@pytest.mark.parametrize(
    "limits",
    [
        {"try_filters": (0,)},
        {"try_learning_rate": (float("nan"),)},
        {"try_factors": tuple(range(1, 30))},
        {"max_parameters": 0},
    ],
)
def test_senseless_limits_name_their_flag(limits):
    with pytest.raises(UserError, match=next(iter(limits)).replace("_", "-")):
        Narrowing(**limits)


def test_a_scout_keeps_its_proportions_and_the_columns_their_number(sampler_for):
    given = {"scout_widths": (4, 12), "column_zooms": (1, 1.5)}
    space = sampler_for("robust", network=given).space
    assert space.baseline in space
    assert space.network_for(space.baseline) == space.recipe.network

    asked = {"try_scout_filters": (2, 6), "try_zoom_spread": (0.25,), "try_learning_rate": (0.1,)}
    sampler = sampler_for("robust", network=given, **asked)
    networks = [sampler.space.network_for(values) for values in sampler.untried([])]
    found = sorted((each.scout_widths, each.column_zooms) for each in networks)
    assert found == [((2, 6), (0.75, 1.25)), ((6, 18), (0.75, 1.25))]
    with pytest.raises(UserError, match="One column has no spread"):
        sampler_for("robust", network={"column_zooms": (1,)}, **asked)


def test_pooled_columns_are_searched_by_range_spacing_and_columns_read(sampler_for):
    space = sampler_for("sicnn-pooled", try_octaves=(1, 3)).space
    values = space.baseline | {"octaves": 3, "columns_per_octave": 2, "read_columns": 1}
    assert values in space
    assert space.baseline not in space
    gate = build_model(space.network_for(values), Task((8, 8, 1), 3)).locator
    assert (gate.columns, gate.scales[0], gate.read_columns) == (13, 1 / 8, 1)
    with pytest.raises(UserError, match="at most the number of columns, 5, not 7"):
        sampler_for("sicnn-pooled", try_read_columns=(7,))
    with pytest.raises(UserError, match="from 1 to 3, not 4"):
        sampler_for("sicnn-pooled", try_octaves=(1, 4))
