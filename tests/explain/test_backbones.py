"""New classes and new sources under a pretrained backbone, and the features that are read from a torch model."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from mlxtend.data import mnist_data
from problems import assert_same, error
from scipy.ndimage import zoom
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from sklearn_idiv import DiscrepancyEstimator, FrozenFeatures, TorchClassifier, assess


@pytest.fixture(scope="module")
def digits():
    """ResNet-18's features of 3,000 MNIST digits, and of 600 from another collection."""
    backbone = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0)
    features = FrozenFeatures(backbone, preprocess=timm.data.create_transform(48, crop_pct=1.0)).transform
    (X, y), other, rows = mnist_data(), load_digits(), np.random.default_rng(0).permutation(5000)[:3000]
    framed = np.pad(zoom(other.images[:600], (1, 2.5, 2.5), order=1) * 255 / 16, [(0, 0), (4, 4), (4, 4)])
    mnist = X[rows].reshape(-1, 28, 28).astype(np.uint8)
    return features(mnist), y[rows], features(framed.astype(np.uint8)), other.target[:600]


def head_on(X, y):
    return LogisticRegression(C=0.1, max_iter=500).fit(X, y)


@pytest.fixture(scope="module")
def without_nines(digits):
    X, y = digits[:2]
    known, labels = X[y < 9], y[y < 9]
    model = head_on(known[:1000], labels[:1000])
    idiv = DiscrepancyEstimator(FrozenEstimator(model), random_state=0).fit(known[1000:2200], labels[1000:2200])
    return idiv, known[2200:2620], labels[2200:2620], X[y == 9]


def test_a_new_class_is_measured_and_its_rows_are_the_riskiest(without_nines):
    idiv, known, labels, nines = without_nines
    batch, truth = np.vstack([nines[:180], known]), np.r_[[9] * 180, labels]
    result = idiv.assess(batch)
    assert (result.verdict, result.shift, next(iter(result.explanations))) == ("degraded", "unfamiliar", "new_class")
    assert result.novel_share == pytest.approx(0.3, abs=0.1)
    assert result.interval[0] < error(idiv, batch, truth) < result.interval[1]
    assert np.mean(result.riskiest_rows(100) < 180) > 0.75
    assert sum(result.class_shares.values()) + result.novel_share == pytest.approx(1)
    assert result.estimate("accuracy") == pytest.approx(1 - result.risk)
    assert "look like no known class" in " ".join(str(result).split())
    assert "no known class" in result.to_html()


def test_a_batch_of_nothing_but_a_new_class(without_nines):
    idiv, _, _, nines = without_nines
    result = idiv.assess(nines)
    assert (result.verdict, result.interval[1]) == ("degraded", 1)


def test_known_classes_are_not_new_in_any_proportions(without_nines):
    idiv, known, labels, _ = without_nines
    for rows in (labels >= 0, labels < 3):
        result = idiv.assess(known[rows])
        assert result.novel_share < 0.02
        assert result.verdict != "degraded"
        assert "no known class" not in str(result)


def test_two_classes_from_a_source_that_hardly_hurts():
    rng = np.random.default_rng(0)
    centres, style = 0.35 * rng.normal(size=(7, 128)), 0.25 * rng.normal(size=128)

    def rows(labels, move=0):
        return centres[labels] + move + rng.normal(size=(len(labels), 128)), labels

    model = head_on(*rows(np.arange(400) % 7))
    batch, labels = rows(4 + np.arange(200) % 2, style)
    result = DiscrepancyEstimator(FrozenEstimator(model), random_state=0).fit(*rows(np.arange(400) % 7)).assess(batch)
    assert error(model, batch, labels) < 0.06
    assert result.verdict != "degraded"
    assert result.class_shares[4] + result.class_shares[5] > 0.85


def test_two_real_classes_from_another_collection(digits):
    X, y, batch, labels = digits
    idiv = DiscrepancyEstimator(FrozenEstimator(head_on(X[:1000], y[:1000])), random_state=0).fit(
        X[1000:2000], y[1000:2000]
    )
    found = np.array([error(idiv, batch[labels == k], k) for k in range(10)])
    easy = np.argsort(found)[:2]
    result = idiv.assess(batch[np.isin(labels, easy)])
    assert found[easy].mean() < result.reference_risk + result.tolerance
    assert result.verdict != "degraded"
    assert sum(result.class_shares[k] for k in easy) > 0.5  # the reference has 0.2


def reviews(count, topic, seed, moods=(0, 1), words=range(20)):
    """Each text holds words of its own topic, and two that give its mood away, most of the time."""
    rng = np.random.default_rng(seed)
    y = rng.choice(moods, count)
    said = y[:, None] ^ (rng.random((count, 2)) < 0.05)
    texts = [
        [f"mood{m}x{rng.choice(words)}" for m in row] + [f"{topic}{k}" for k in rng.integers(60, size=4)]
        for row in said
    ]
    return [" ".join(text) for text in texts], y


@pytest.fixture(scope="module")
def sentiment():
    return DiscrepancyEstimator(make_pipeline(TfidfVectorizer(), LogisticRegression(C=10)), random_state=0).fit(
        *reviews(1000, "food", 0)
    )


def test_the_interval_covers_another_sites_vocabulary(sentiment):
    batch, labels = reviews(1000, "phone", 1, words=range(8, 32))
    result = sentiment.assess(batch)
    assert result.interval[0] < error(sentiment, batch, labels) < result.interval[1]
    assert result.verdict != "applies"


@pytest.fixture(scope="module")
def one_sided_reviews():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    module = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    model = TorchClassifier(module, preprocess=transformers.AutoTokenizer.from_pretrained(name))
    bad, good = (
        ["awful", "poor", "a waste of money", "not good", "terrible"],
        ["great", "lovely", "a joy", "not bad", "superb"],
    )

    def texts(things, moods):
        return [
            f"{start} {thing} was {mood}."
            for start in ("The", "Our", "I felt the")
            for thing in things.split()
            for mood in moods
        ]

    food = "meal soup waiter pizza table menu salad steak"
    y = np.repeat([0, 1], 120) ^ (np.arange(240) % 25 == 0)
    idiv = DiscrepancyEstimator(model, random_state=0).fit(texts(food, bad) + texts(food, good), y)
    return idiv.assess(texts("phone battery charger screen cable case headset keypad", bad))


def test_one_sided_reviews_from_another_site(one_sided_reviews):
    assert one_sided_reviews.verdict != "degraded"
    assert one_sided_reviews.interval[0] < 1 / 25 < one_sided_reviews.interval[1]
    assert one_sided_reviews.class_shares[0] > 0.8


@pytest.mark.xfail(strict=True, reason="On sentences from a few templates, the share of bad reviews comes out at 0.84.")
def test_one_sided_reviews_have_nearly_one_class(one_sided_reviews):
    assert one_sided_reviews.class_shares[0] > 0.85


def test_one_head_gives_one_answer_in_any_wrapper(digits):
    X, y, batch, labels = digits
    model, layer = head_on(X[:1000], y[:1000]), torch.nn.Linear(512, 10)
    layer.load_state_dict({"weight": torch.tensor(model.coef_), "bias": torch.tensor(model.intercept_)})
    backbone, reference = FrozenFeatures(torch.nn.Identity()), (X[1000:2000], y[1000:2000])
    wrapped = [FrozenEstimator(model), TorchClassifier(layer), make_pipeline(backbone, FrozenEstimator(model))]
    first, *others = [DiscrepancyEstimator(one, random_state=0).fit(*reference).assess(batch) for one in wrapped]
    ahead = make_pipeline(backbone, DiscrepancyEstimator(FrozenEstimator(model), random_state=0)).fit(*reference)
    for result in [*others, assess(ahead, batch)]:
        assert_same(result, first, 2e-3)
    assert first.interval[0] < error(model, batch, labels) < first.interval[1]


def features_of(model, X):
    return DiscrepancyEstimator(model).fit(X, np.arange(len(X)) % 3)._sample.features


def test_a_decoders_features_are_those_of_its_last_token():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=16, n_layer=1, n_head=2, num_labels=3, pad_token_id=0, bos_token_id=1, eos_token_id=1
    )
    module, lengths = transformers.GPT2ForSequenceClassification(config).eval(), [3, 9, 5, 12, 4, 7]
    masks = torch.arange(12) < torch.tensor(lengths)[:, None]
    tokens = torch.randint(2, 50, (6, 12)) * masks
    rows = [{"input_ids": ids, "attention_mask": mask.long()} for ids, mask in zip(tokens, masks, strict=True)]
    with torch.no_grad():
        alone = [
            module.transformer(ids[None, :n]).last_hidden_state[0, -1] for ids, n in zip(tokens, lengths, strict=True)
        ]
    np.testing.assert_allclose(features_of(TorchClassifier(module), rows), torch.stack(alone), atol=1e-5)


def test_a_convolutional_head_gives_the_features_that_it_reads():
    net, X = torchvision.models.squeezenet1_1(num_classes=3).eval(), torch.rand(6, 3, 64, 64)
    with torch.no_grad():
        np.testing.assert_allclose(features_of(TorchClassifier(net), X), net.features(X).mean((2, 3)), atol=1e-4)


def test_maps_are_pooled_over_their_pixels_wherever_the_channels_are():
    options = {"img_size": 56, "depths": (1, 1), "num_heads": (2, 2), "embed_dim": 16}
    swin = timm.create_model("swin_tiny_patch4_window7_224", num_classes=0, global_pool="", **options).eval()
    pyramid, X = timm.create_model("resnet10t", features_only=True).eval(), torch.rand(4, 3, 56, 56)
    signal = torch.nn.Conv1d(3, 5, 3)
    with torch.no_grad():
        cases = [
            (swin, X, swin(X).mean((1, 2))),
            (pyramid, X, pyramid(X)[-1].mean((2, 3))),
            (signal, X[:, :, 0], signal(X[:, :, 0]).mean(2)),
        ]
    for module, rows, expected in cases:
        np.testing.assert_allclose(FrozenFeatures(module).fit_transform(rows), expected, atol=1e-4)
