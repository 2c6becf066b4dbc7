import pytest
import tensorflow as tf

import ca_keras as ca
from ca_keras.engine import tasks
from tests import helpers


@pytest.mark.parametrize("pool", [False, True])
def test_a_stock_body_needs_no_trial_of_the_compiler(pool):
    learner = ca.MAML(ca.conv4((16, 16, 3), 4, pool=pool))
    batch = ca.Episodes(helpers.patterns(), meta_batch=1).batch(0)
    tf.function(learner.mean_update, autograph=False).get_concrete_function(
        tf.nest.map_structure(tf.constant, batch)
    )
    [traced] = learner.runner.traced.values()
    assert {op.type for op in traced.graph.get_operations()} - tasks._SURELY_COMPILED == set()
