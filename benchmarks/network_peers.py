"""The training of a ReLU network by other libraries, each at its best."""

import jax
import jax.numpy as jnp
import torch


def jax_training(layers, X, y, batches, method, step):
    """One `jit` over `lax.scan`, by "sgd" or "adam". Whole numbers in `y` are classes."""

    def loss(layers, units, targets):
        for k, (W, b) in enumerate(layers):
            units = (jax.nn.relu(units) if k else units) @ W + b
        if y.dtype.kind == "f":
            return jnp.mean((units[..., 0] - targets) ** 2) / 2
        return -jnp.take_along_axis(jax.nn.log_softmax(units), targets[:, None], axis=1).mean()

    def sgd(layers, gradient):
        return jax.tree.map(lambda w, g: w - step * g, layers, gradient)

    def adam(state, gradient):
        layers, mean, square, count = state
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradient)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, square, gradient)
        unbias = jnp.sqrt(1 - 0.999**count)
        size = step * unbias / (1 - 0.9**count)
        layers = jax.tree.map(
            lambda w, m, v: w - size * m / (jnp.sqrt(v) + 1e-8 * unbias), layers, mean, square
        )
        return layers, mean, square, count + 1

    @jax.jit
    def run(layers, X, y, batches):
        def update(state, rows):
            gradient = jax.grad(loss)(state if method == "sgd" else state[0], X[rows], y[rows])
            return (sgd if method == "sgd" else adam)(state, gradient), None

        zeros = jax.tree.map(jnp.zeros_like, layers)
        return jax.lax.scan(
            update, layers if method == "sgd" else (layers, zeros, zeros, 1.0), batches
        )

    arguments = jax.device_put((layers, X, y, batches.squeeze()))
    return lambda: jax.block_until_ready(run(*arguments))


def torch_descent(layers, X, y, batches, step):
    modules = []
    for W, b in layers:
        linear = torch.nn.Linear(*W.shape)
        linear.load_state_dict({"weight": torch.tensor(W.T), "bias": torch.tensor(b)})
        modules += [linear, torch.nn.ReLU()]
    model = torch.nn.Sequential(*modules[:-1])
    optimizer = torch.optim.SGD(model.parameters(), lr=step / 2)  # its loss lacks the half
    ready = [(torch.tensor(X[rows]), torch.tensor(y[rows, None])) for rows in batches]

    def run():
        for inputs, targets in ready:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()

    return run
