"""Print Keras' losses over five steps, its loss outside training and its weights afterwards, for keras_steps.json.

usage: keras_steps.py [FOLDER], where it saves the untrained models
"""

import sys
from pathlib import Path

import keras
from fine_tuning_cases import KERAS, RATE, SEQUENCE, STEPS, TARGETS, WRAPPERS, batch, first_weights, noise, print_report

nn = keras.layers


def sequential(name: str) -> keras.Model:
    shape, layers = (KERAS | WRAPPERS)[name]
    return keras.Sequential([keras.Input(shape), *(getattr(nn, kind).from_config(dict(c)) for kind, c, _ in layers)])


def functional() -> keras.Model:
    """A shared batch norm, one of masked steps, and a base that is called as it predicts."""
    x, shared = keras.Input(SEQUENCE), nn.BatchNormalization(momentum=0.5, scale=False, name="shared")
    base = keras.Sequential([keras.Input(SEQUENCE), nn.BatchNormalization(name="kept"), nn.Dropout(0.5)])
    masked = nn.BatchNormalization(momentum=0.5, name="masked")(x, mask=x[:, :, 0] > 0)
    bounds = {"kernel_constraint": keras.constraints.MinMaxNorm(0.1, 0.2, 0.5), "bias_regularizer": "l1"}
    y = shared(nn.Dense(SEQUENCE[1], name="between", **bounds)(shared(x + masked)))
    # It comes last, since Keras 3.16 lets `training=False` hold for the layers after it too.
    y = nn.ActivityRegularization(l2=0.01)(nn.Flatten()(base(y, training=False)))
    return keras.Model(x, nn.Dense(TARGETS, name="head", kernel_constraint="unit_norm")(y))


def with_unused_states() -> keras.Model:
    """Only its first state is read, and its activity regulariser counts all three results."""
    x = keras.Input(SEQUENCE)
    cell = nn.LSTM(3, return_sequences=True, return_state=True, activity_regularizer="l2", name="cell")
    return keras.Model(x, nn.Dense(TARGETS, name="head")(cell(x)[1]))


def losses(model: keras.Model) -> list[float]:
    model.compile(keras.optimizers.SGD(RATE), "mse")
    found = []
    for step in range(STEPS + 1):
        model.reset_metrics()
        run = model.train_on_batch if step < STEPS else model.test_on_batch
        found.append(run(*batch(step, model.input_shape[1:])))
    return found


def named_weights(model: keras.Model) -> dict[str, keras.Variable]:
    found = {}
    for layer in model.layers:
        is_model = isinstance(layer, keras.Model)
        found |= named_weights(layer) if is_model else {f"{layer.name}/{each.name}": each for each in layer.weights}
    return found


def main(folder: str | None = None) -> None:
    report = {}
    models = {name: sequential(name) for name in KERAS} | {"functional": functional(), "states": with_unused_states()}
    for name, model in models.items():
        for key, weight in named_weights(model).items():
            weight.assign(noise(key, *weight.shape))
        if folder:
            model.save(Path(folder) / f"{name}.keras")
            if name == "masked_lstm":
                model.export(Path(folder) / name, verbose=False)
        report[name] = losses(model)
        report |= {f"{name} {key}": weight.numpy() for key, weight in named_weights(model).items()}
    for name, (_, layers) in WRAPPERS.items():
        model = sequential(name)
        model.set_weights(list(first_weights(layers).values()))
        if folder:
            model.save(Path(folder) / f"{name}.keras")
        report[name] = losses(model)
    print_report(report)


if __name__ == "__main__":
    main(*sys.argv[1:])
