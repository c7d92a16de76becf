import pytest
import tensorflow as tf
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from scaleproof.inference.predictor import Predictor


def fields(message):
    return {each.field_number: each.data for each in UnknownFieldSet(Empty.FromString(message))}


@pytest.mark.parametrize("run", ["colours", "finder"])
def test_the_warm_up_requests_run_and_take_both_paths(run, request):
    model = Predictor(request.getfixturevalue(run).export_path())
    file = model.folder / "assets.extra/tf_serving_warmup_requests"
    shapes = []
    for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
        predict_request = fields(fields(fields(record)[6])[1])
        assert fields(predict_request[1]) == {3: b"serving_default"}
        name, tensor = fields(predict_request[2]).values()
        assert name == b"images"
        images = tf.io.parse_tensor(tensor, tf.uint8)
        assert len(model.forward(images.numpy())["label"]) == 1
        shapes.append(tuple(images.shape[1:]))
    fitting, photo = shapes
    assert fitting == model.input_shape != photo
    assert not (model.detection and model.detection.is_close_up(photo[1], photo[0]))
