"""The benchmark's peer: the same route and model, served by mosec on onnxruntime. compare.py sets
the PEER_ variables, and passes mosec's own options."""

import base64
import os
from typing import Any

import numpy
import onnxruntime
from mosec import Runtime, Server, Worker
from tokenizers import Tokenizer

MODEL, ONNX = os.environ["PEER_MODEL"], os.environ["PEER_ONNX"]
WORKERS, THREADS, BATCH = (int(number) for number in os.environ["PEER_SHAPE"].split())


class Embedder(Worker):  # type: ignore[misc]
    def __init__(self) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self.session = onnxruntime.InferenceSession(f"{MODEL}/{ONNX}", options)
        self.tokenizer = Tokenizer.from_file(f"{MODEL}/tokenizer.json")
        self.tokenizer.enable_truncation(256)
        self.tokenizer.enable_padding()

    def forward(self, data: Any) -> Any:
        requests = data if BATCH > 1 else [data]
        encoded = self.tokenizer.encode_batch([request["input"] for request in requests])
        ids = numpy.array([each.ids for each in encoded], numpy.int64)
        mask = numpy.array([each.attention_mask for each in encoded], numpy.int64)
        states = self.session.run(None, {"input_ids": ids, "attention_mask": mask,
                                         "token_type_ids": numpy.zeros_like(ids)})[0]
        sums = (mask[:, None, :].astype(numpy.float32) @ states)[:, 0]
        vectors = sums / numpy.linalg.norm(sums, axis=1, keepdims=True)
        replies = [self.reply(*each) for each in zip(requests, vectors, mask.sum(1).tolist())]
        return replies if BATCH > 1 else replies[0]

    @staticmethod
    def reply(request: dict[str, Any], vector: Any, tokens: int) -> dict[str, Any]:
        packed = request.get("encoding_format") == "base64"
        embedding = base64.b64encode(vector.tobytes()).decode() if packed else vector.tolist()
        return {"object": "list", "model": request.get("model"),
                "data": [{"object": "embedding", "index": 0, "embedding": embedding}],
                "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


if __name__ == "__main__":
    server = Server()
    server.register_runtime(
        {"/v1/embeddings": [Runtime(Embedder, num=WORKERS, max_batch_size=BATCH, max_wait_time=1)]})
    server.run()
