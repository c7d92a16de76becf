"""The papers' own figures, as fractions unless a name says otherwise."""

# Kumar and Sharma 2021, by data set and network

SCALES = ("all", "150", "140", "120", "100", "80", "60", "50")

TABLE_4 = {
    ("cifar10", "lenet5"): {"loss": 1.734, "accuracy": 0.568},
    ("cifar10", "sfcnn"): {"loss": 1.733, "accuracy": 0.591},
    ("fashion", "lenet5"): {"loss": 1.535, "accuracy": 0.899},
    ("fashion", "sfcnn"): {"loss": 1.566, "accuracy": 0.901},
}

# Tables 5 and 6 at `SCALES`, and Tables 7 and 8 by class
THOUSANDTHS = {
    "accuracy": {
        ("cifar10", "lenet5"): (381, 449, 478, 531, 577, 265, 217, 149),
        ("cifar10", "sfcnn"): (394, 438, 487, 547, 586, 351, 193, 159),
        ("fashion", "lenet5"): (611, 575, 654, 785, 895, 703, 373, 295),
        ("fashion", "sfcnn"): (566, 480, 573, 743, 880, 647, 369, 267),
    },
    "precision": {
        ("cifar10", "lenet5"): (388, 427, 448, 490, 525, 386, 157, 129),
        ("cifar10", "sfcnn"): (419, 467, 516, 568, 591, 401, 206, 165),
        ("fashion", "lenet5"): (676, 616, 708, 813, 894, 733, 342, 307),
        ("fashion", "sfcnn"): (579, 527, 596, 756, 880, 681, 369, 300),
    },
    "sensitivity": {
        ("cifar10", "lenet5"): (353, 469, 0, 377, 316, 439, 624, 339, 430, 463),
        ("cifar10", "sfcnn"): (389, 517, 240, 469, 273, 374, 559, 317, 439, 379),
        ("fashion", "lenet5"): (796, 824, 424, 521, 303, 933, 206, 510, 926, 671),
        ("fashion", "sfcnn"): (531, 734, 303, 727, 313, 857, 179, 561, 750, 700),
    },
    "specificity": {
        ("cifar10", "lenet5"): (970, 972, 1000, 854, 957, 838, 887, 943, 962, 929),
        ("cifar10", "sfcnn"): (959, 946, 950, 856, 974, 890, 920, 961, 926, 946),
        ("fashion", "lenet5"): (851, 999, 957, 988, 981, 894, 974, 993, 936, 994),
        ("fashion", "sfcnn"): (939, 991, 960, 901, 970, 932, 966, 968, 900, 990),
    },
}

HIT_RATES = {
    "cifar10": {
        "accuracy": "5/7",
        "precision": "7/7",
        "sensitivity": "5/10",
        "specificity": "6/10",
    },
    "fashion": {
        "accuracy": "0/7",
        "precision": "1/7",
        "sensitivity": "4/10",
        "specificity": "3/10",
    },
}

# Xu, Xiao, Zhang, Yang and Zhang 2014

# Untransformed, sampled, transformed and pooling; for random, CNN and SiCNN filters
TABLE_1 = {
    "double": (
        (0.1164, 0.0171, 0.0167, 0.1120),
        (0.5963, 0.0910, 0.0919, 0.1120),
        (0.6611, 0.1288, 0.1094, 0.1120),
    ),
    "half": (
        (0.1414, 0.0181, 0.0156, 0.0922),
        (0.8513, 0.2050, 0.1585, 0.0922),
        (1.0719, 0.2923, 0.1710, 0.0922),
    ),
}

# Tables 2 to 4, and section 3.4 for the untied columns
ERRORS: dict[str, dict[str, float]] = {
    "cnn": {"error": 0.1733, "scaled_error": 0.2482, "cost": 1},
    "sicnn": {"error": 0.1422, "scaled_error": 0.1883, "cost": 6},
    "sicnn-inc1": {"error": 0.1471, "scaled_error": 0.2010, "cost": 3.5},
    "sicnn-inc2": {"error": 0.1606, "scaled_error": 0.2324, "cost": 1.015},
    "sicnn-untied": {"error": 0.19},
    "maxout": {"error": 0.1168},
    "vote": {"error": 0.1135},
    "maxout-sicnn": {"error": 0.1133},
}
