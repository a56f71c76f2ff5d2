"""Products, convolution, pooling, attention and recurrent layers."""

import pytest
import torch

import pumice
from formulas import Formulas, normal
from harness import check


def test_products():
    text = """
        F.linear(x, w), F.linear(x, w, w[:, 0])
        F.linear(v, w), F.linear(x, v), x @ w.t(), w @ v, v @ v
        v @ x.mT, x[:, None] @ x.mT, torch.bmm(x, x.mT), x[..., :0] @ w.t()[:0], x[..., :1] @ w[:1]
        torch.addmm(v, w.t(), w, beta=2, alpha=-1), torch.addmm(v / 0, w.t(), w, beta=0)
        torch.baddbmm(v, x.mT, x), torch.addbmm(v, x.mT, x), torch.addmv(v, w.t(), w[:, 0])
        torch.outer(v, w[:, 0]), torch.addr(w, w[:, 0], v), torch.kron(w, x), torch.inner(x, w)
        torch.tensordot(x, x, ([0, 2], [0, 2])), torch.linalg.cross(x, x[:1], dim=1), x[:0] @ v
        F.bilinear(x[0], x[1, :, :3], x.mT, v[:2]), (x * 9).int() @ (w * 9).int().t()
    """
    Formulas(text, x=normal(2, 3, 5), w=normal(7, 5), v=normal(5)).check(exact=False)


def test_einsum():
    text = """
        torch.einsum("bij,kj->bki", x, w), torch.einsum("...j,kj", x, w), torch.einsum("ii", w[:5])
        torch.einsum("ii->i", w[:5]), torch.einsum("bij->jb", x), torch.einsum("bij,kl->il", x, w)
        torch.einsum("bij,kj,kl->bl", x, w, w), torch.einsum("...j,...j->...", x, x[:1, :1])
        torch.einsum("i,J", w[0], w[:, 0])
    """
    Formulas(text, x=normal(2, 3, 5), w=normal(7, 5)).check(exact=False)


def test_convolution():
    text = """
        F.conv2d(x, w, b), F.conv2d(x, w, None, (2, 1), (0, 2), (1, 2))
        F.conv2d(x[0], w, padding=1)
        F.conv2d(x, w, padding="same")
        F.conv2d(x, w[:, :3], b, groups=2), F.conv2d(x, w[:6, :2], groups=3)
        F.conv2d(x, w[:12, :1], b[:12], 2, 1, groups=6)
        F.conv2d(wide, wide[0, :, None, :1, :1], groups=192)
        F.conv1d(x[:, :, 0], w[:, :, 0], b, 3, 2)
        F.conv3d(x[:, None], w[:5, None, :2], padding=(1, 0, 1))
    """
    Formulas(
        text, x=normal(2, 6, 7, 9), w=normal(18, 6, 3, 2), b=normal(18), wide=normal(1, 192, 2, 3)
    ).check(exact=False)


def test_transposed_convolution():
    text = """
        F.conv_transpose2d(x, w, b), F.conv_transpose2d(x, w, b, (2, 3), (1, 0), (1, 2))
        F.conv_transpose2d(x, w, None, 2, 2, groups=2, dilation=(3, 2))
        F.conv_transpose2d(x[0], w[:, :1], stride=2, groups=6)
        F.conv_transpose2d(x, w[:, :, :2], b, 2, 1).relu(), F.conv_transpose2d(x, w, b, (1, 2), 1)
        F.conv_transpose2d(x, w, None, 2, (2, 0), 1, groups=2, dilation=(1, 2))
        F.conv_transpose1d(x[:, :, 0], w.flatten(2), b, 3, 4, 2)
        F.conv_transpose1d(x[:, :, 0], w[:, :, 0], b, 4)
        F.conv_transpose3d(x[:, :, None], w[:, :, :, None], stride=2)
    """
    Formulas(text, x=normal(2, 6, 4, 5), w=normal(6, 9, 3, 2), b=normal(9)).check(exact=False)


def test_pooling():
    text = """
        F.avg_pool1d(line, 3), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, (3, 2), 2, 1, True, False)
        F.avg_pool2d(x, 4, 3, 1, True), F.avg_pool2d(x, (6, 7), (2, 1), 3, True, False)
        F.max_pool2d(x - 9, 7, 1, 3, return_indices=True), F.avg_pool3d(x, (3, 4, 5), 1, 1)
        F.avg_pool2d(x[0], 2, divisor_override=3), F.avg_pool3d(x, 2, 1)
        F.max_pool1d(line, 2, 3, 1, ceil_mode=True)
        F.max_pool2d(x - 9, 3, 2, 1), F.max_pool3d(x, 2)
        F.max_pool2d(x, (2, 3), (1, 2), 1, 2, True, True), F.adaptive_avg_pool2d(x, 1)
        F.adaptive_avg_pool2d(x, (3, 12))
        F.adaptive_avg_pool1d(line, 5), F.adaptive_avg_pool3d(x, 2)
        F.adaptive_max_pool2d(x, (4, 2), True), F.adaptive_max_pool1d(line, 4, True)
    """
    Formulas(text, x=normal(2, 3, 7, 9), line=normal(1, 3, 10)).check(exact=False)


def test_windows_follow_dynamic_sizes():
    text = """
        F.conv2d(x, w, stride=2, padding=1), F.conv2d(x, w), F.conv_transpose2d(x, w, stride=2)
        F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 2)
        F.adaptive_avg_pool2d(x, 1), F.group_norm(x, 2)
    """
    formulas = Formulas(text, {"x": [0, 2, 3]}, x=normal(2, 4, 12, 10), w=normal(4, 4, 3, 3))
    # PyTorch 2.11 exports this under a guard that the sizes are even.
    size = (7, 23) if torch.__version__ >= "2.13" else (8, 22)
    model = formulas.check({"x": normal(1, 4, *size)}, exact=False)
    with pytest.raises(pumice.InputError):
        model(normal(1, 4, 2, 9), formulas.inputs["w"])


def test_attention():
    calls = """
        q, k, v
        q, k, v, is_causal=True, scale=0.3
        q, k, v, mask
        q, k, v, torch.where(mask, q[0, 0, :, :1], -float("inf"))
        q, k[:, :2], v[:, :2], enable_gqa=True
        q[0, 0], k[0, 0], v[0, 0, :, :3]
    """
    text = "\n".join(f"F.scaled_dot_product_attention({c})" for c in calls.strip().splitlines())
    mask = normal(5, 70) > 0
    mask[1] = False
    mask[2, :66] = False
    k, v = normal(2, 2, 4, 70, 8)
    Formulas(text, q=normal(2, 4, 5, 8), k=k, v=v, mask=mask).check(exact=False)


@pytest.mark.filterwarnings("ignore:.*(_flat_weights|oneDNN)")
@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True),
        lambda: torch.nn.LSTM(3, 5, bias=False, proj_size=2),
        lambda: torch.nn.GRU(3, 5, 2),
        lambda: torch.nn.RNN(3, 5, nonlinearity="relu"),
    ],
    ids=["lstm", "projected", "gru", "rnn"],
)
def test_recurrent_layers(make):
    torch.manual_seed(0)
    check(make().eval(), normal(4, 3, 3))


@pytest.mark.parametrize("cell", [torch.nn.LSTMCell, torch.nn.GRUCell, torch.nn.RNNCell])
def test_recurrent_cells(cell):
    class Twice(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = cell(3, 5)

        def forward(self, x):
            return self.cell(-x, self.cell(x))

    torch.manual_seed(0)
    check(Twice(), normal(2, 3))
