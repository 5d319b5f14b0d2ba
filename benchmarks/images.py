"""Images. The data folder may hold `faces`, and the IDX files in `mnist` and `fashion-mnist`."""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import ptheta
from benchmarks.digits import binarised, timed_fit
from benchmarks.harness import Row, race, shown, timed
from benchmarks.judge import Judge
from ptheta.measures.image_features import frechet_distance, nearest
from ptheta.models.neural.noise import Fresh

CELEBA = 218, 178, 3
MOST_SECONDS = 900
_PEAK = (
    "import ptheta, re, sys; images = ptheta.Images.open(sys.argv[1]); images.mean(); "
    "images.median(); print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
)


def _photo_like(n: int, shape: tuple[int, ...]) -> np.ndarray:
    rng = np.random.default_rng(0)
    coarse = rng.integers(256, size=(n, 12, 10, 3), dtype=np.uint8)
    return np.array([Image.fromarray(own).resize(shape[1::-1]) for own in coarse])


def statistics(data: Path | None) -> Iterator[Row]:
    for n, shape, targets in (2000, CELEBA, (3, 5)), (100, (64, 64, 3), (2, 2)):
        array = _photo_like(n, shape)
        for name, target in zip(("mean", "median"), targets, strict=True):
            yield race(
                f"{name}, {n:,} images of {shape[0]} x {shape[1]} x 3",
                lambda name=name, array=array: getattr(ptheta.Images(array), name)(),
                {"NumPy": lambda name=name, array=array: getattr(np, name)(array, axis=0)},
                np.array_equal,
                target,
            )


def memory(data: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        few, peaks = Path(folder, "few"), []
        few.mkdir()
        for at, own in enumerate(_photo_like(2000, CELEBA)):
            Image.fromarray(own).save(few / f"{at}.jpg")
        for at in range(18_000):
            Path(folder, f"{at}.jpg").hardlink_to(few / f"{at % 2000}.jpg")
        for path, n in (few, 2000), (folder, 20_000):
            started = time.perf_counter()
            found = subprocess.run(
                [sys.executable, "-c", _PEAK, path], capture_output=True, check=True
            )
            peaks.append(int(found.stdout) / 1024)
            figure = f"{peaks[-1]:.0f} MB, {shown(time.perf_counter() - started)}"
            job = f"process for the mean and median of {n:,} JPEG files"
            yield Row(job, figure, target="no growth" * (n > 2000), met=peaks[-1] < 1.1 * peaks[0])


def sampling(data: Path | None) -> Iterator[Row]:
    training = np.random.default_rng(0).integers(256, size=(32, 28, 28), dtype=np.uint8)
    for family, n in (ptheta.PixelCNN, 1), (ptheta.PixelCNN, 16), (ptheta.PixelRNN, 16):
        model = family(max_steps=2, random_state=0).fit(training)

        @torch.inference_mode()
        def naive(network=model.images_.painter.network, n=n):
            x, context = torch.zeros(n, 28, 28, 1), torch.zeros(n, 0)
            chances = network.head.chances(Fresh(context, np.random.default_rng(0)), (28, 28), 1.0)
            for i, j in np.ndindex(28, 28):
                x[:, i, j] = network.head.draw(network(x, context)[:, i, j], chances[:, i, j])

        slow, fast = timed(naive, once_if_slow=True)[0], timed(lambda m=model, n=n: m.sample(n))[0]
        job = f"{family.__name__}, sample {n} of 28 x 28"
        yield Row(
            job, shown(fast), f"naive loop {shown(slow)}", slow / fast, "20x", slow > 20 * fast
        )


def _flat(images) -> np.ndarray:
    return np.asarray(images).reshape(len(images), -1)


def faces(data: Path | None) -> Iterator[Row]:
    sets = {"olivetti/olivetti_64x64": "glasses", "cmu/cmu_60x64": "sunglasses"}
    for name, attribute in sets.items() if data else ():
        images = ptheta.Images.open(data / f"faces/{name}.npz")
        is_test, people = (images.attributes[own].to_numpy() for own in ("is_test", "person"))
        training, test = (images[rows].select(attribute) for rows in (~is_test, is_test))
        labels, has = (own.attributes[attribute].to_numpy() for own in (training, test))
        linear = LogisticRegression(max_iter=2000, class_weight="balanced")
        linear.fit(_flat(training) / 255, labels)
        network = Judge(training.array, labels, 600)
        judges = {
            "linear": lambda x, j=linear: j.predict(_flat(x) / 255),
            "network": network.predict,
        }
        hidden = np.indices(test.shape[1:])[0] >= test.shape[1] // 2
        for model in ptheta.PixelGaussian(random_state=0), ptheta.VAE(random_state=0):
            seconds = timed_fit(model, training)
            title = f"{name.partition('/')[0]}, {type(model).__name__}"
            off, on = (model.edit(test, {attribute: own}).array for own in (False, True))
            edited = np.where(has[:, None, None], off, on)
            for kind, judge in judges.items():
                share, right = np.mean(judge(edited) != has), np.mean(judge(test.array) == has)
                peer = f"right on {right:.0%} unedited"
                yield Row(
                    f"{title}: edits that flip a {kind} judge",
                    f"{share:.0%}",
                    peer,
                    target="90%",
                    met=share >= 0.9,
                )
            same, unedited, other = (
                np.mean(people[nearest(_flat(own), _flat(images), skipping)[0]] == people[is_test])
                for own, skipping in [
                    (edited, None),
                    (test, np.flatnonzero(is_test)),
                    (edited, np.flatnonzero(is_test)),
                ]
            )
            yield Row(
                f"{title}: nearest real face is the same person; without the source",
                f"{same:.0%}; {other:.0%}",
                f"unedited {unedited:.0%}",
                target="90%",
                met=same >= 0.9,
            )
            errors = [
                np.square(own - test.array.astype(float))[:, hidden].mean()
                for own in (model.impute(test, mask=hidden).array, training.mean())
            ]
            ratio = errors[0] / errors[1]
            job = (
                f"{title} (fit in {shown(seconds)}): error of the lower half, over the mean face's"
            )
            yield Row(job, f"{ratio:.3f}", target="0.65", met=ratio <= 0.65)


def mnist(data: Path | None) -> Iterator[Row]:
    if not data or not (data / "mnist").exists():
        return
    training, test = (own.reshape(-1, 28, 28) for own in binarised(data))
    seconds = timed_fit(model := ptheta.PixelCNN(random_state=0), training)
    loss = -model.score(test)
    job = f"PixelCNN test -log p, binarised MNIST, in {shown(seconds)}"
    yield Row(
        job, f"{loss:.1f}", "published 81.3", target="85", met=loss <= 85 and seconds < MOST_SECONDS
    )


def fashion(data: Path | None) -> Iterator[Row]:
    if not data or not (data / "fashion-mnist").exists():
        return
    training, test = (
        ptheta.Images.open(data / f"fashion-mnist/{part}-images-idx3-ubyte.gz")
        for part in ("train", "t10k")
    )
    judge, distances = Judge(training.array, training.attributes["label"].to_numpy(), 3000), {}

    def judged(images) -> tuple[float, float]:
        share = np.mean(judge.predict(images) == images.attributes["label"])
        return share, frechet_distance(judge.features(images), judge.features(test))

    yield Row(
        "5,000 training images",
        "recognised {:.1%}, Fréchet {:.1f}".format(*judged(training[:5000])),
    )
    goals = {ptheta.PixelCNN: 3.2, ptheta.NormalizingFlow: 3.5}
    for family in ptheta.PixelGaussian, ptheta.VAE, ptheta.GAN, ptheta.VAEGAN, *goals:
        seconds = timed_fit(model := family(random_state=0), training)
        share, distances[family] = judged(model.sample(5000, balance="label", random_state=0))
        cooler = judged(model.sample(2000, balance="label", temperature=0.8, random_state=0))[0]
        figure = f"recognised {share:.1%} ({cooler:.1%} at 0.8), Fréchet {distances[family]:.1f}"
        target, met = "80%", share >= 0.8 and seconds < MOST_SECONDS
        if model.likelihood_kind_:
            scored = test if family in goals else test[:1000]
            bits = -model.images_.score_samples(scored, as_recorded=True).mean() / 784 / math.log(2)
            figure += f", {bits:.2f} bits"
        if family in goals:
            target, met = f"80%, {goals[family]} bits", met and bits <= goals[family]
        elif family in (ptheta.GAN, ptheta.VAEGAN):
            target, met = "80%, beat VAE", met and distances[family] < distances[ptheta.VAE]
        yield Row(
            f"{family.__name__}, Fashion-MNIST, in {shown(seconds)}", figure, target=target, met=met
        )


SUITES = {
    "pixel-statistics": statistics,
    "pixel-memory": memory,
    "pixel-sampling": sampling,
    "faces": faces,
    "pixel-mnist": mnist,
    "fashion": fashion,
}
