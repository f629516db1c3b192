"""Build four real vector sets: scripts/run-python datasets bench/real/datasets.py DIRECTORY [NAME...]

It needs the Debian packages dataset-fashion-mnist and dict-wn, under $SHARE (default /usr/share), and downloads two
public models. Each set is one float32 .npy file, in a shuffled order.
"""

import gzip
import os
import re
import sys
from pathlib import Path

import numpy as np

_SHARE_DIRECTORY = Path(os.environ.get("SHARE", "/usr/share"))
_BATCH_SIZE = 128


def build_fashion() -> np.ndarray:
    """Return 70,000 x 784 pixels (Fashion-MNIST, Zalando Research, MIT license)."""
    paths = sorted((_SHARE_DIRECTORY / "datasets/fashion-mnist").glob("*-images-*.gz"))
    images = (np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16) for path in paths)
    return np.concatenate([pixels.reshape(-1, 784) for pixels in images])


def build_glosses() -> np.ndarray:
    """Return about 117,000 x 384 embeddings of WordNet's definitions (Princeton), from all-MiniLM-L6-v2."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    text = " ".join(gzip.decompress((_SHARE_DIRECTORY / "dictd/wn.dict.dz").read_bytes()).decode().split())
    matches = re.findall(r"\b\d+: (.{15,200}?)(?=; \"| \[(?:syn|ant):| (?:n|v|adj|adv)? ?\d+: )", text)
    definitions = sorted(set(matches), key=lambda definition: (len(definition), definition))
    model = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(32)
    session = onnxruntime.InferenceSession(hf_hub_download(model, "onnx/model_quantized.onnx"))
    batches = []
    for start in range(0, len(definitions), _BATCH_SIZE):
        encodings = tokenizer.encode_batch(definitions[start : start + _BATCH_SIZE])
        ids, mask = (np.array([getattr(item, name) for item in encodings]) for name in ("ids", "attention_mask"))
        states = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        batches.append(np.einsum("btd,bt->bd", states, mask.astype("f4")))
    rows = np.concatenate(batches)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def build_sift() -> np.ndarray:
    """Return about 233,000 x 128 SIFT descriptors of scikit-image's photographs, at two sizes."""
    import cv2
    import skimage.data

    directory, detector = Path(skimage.data.__file__).parent, cv2.SIFT_create(contrastThreshold=0.01)
    descriptors = []
    for path in sorted([*directory.glob("*.png"), *directory.glob("*.jpg")]):
        image = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        for factor in (1, 1.7):
            descriptors.append(detector.detectAndCompute(cv2.resize(image, None, fx=factor, fy=factor), None)[1])
    return np.concatenate([rows for rows in descriptors if rows is not None])


def build_tokens() -> np.ndarray:
    """Return the 50,257 x 768 token table of distilgpt2. Its spectrum is nearly flat."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download("distilbert/distilgpt2", "model.safetensors"), "np") as model:
        return model.get_tensor("transformer.wte.weight")


_BUILDERS = {"fashion": build_fashion, "glosses": build_glosses, "sift": build_sift, "tokens": build_tokens}

if __name__ == "__main__":
    for name in sys.argv[2:] or _BUILDERS:
        shuffled = np.random.default_rng(0).permutation(_BUILDERS[name]()).astype(np.float32)
        np.save(Path(sys.argv[1]) / f"{name}.npy", shuffled)
        print(name, shuffled.shape, flush=True)
