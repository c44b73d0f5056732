"""An image classifier behind an HTTP server that knows nothing of OpenAI's API. It runs in vLLM's environment."""

import io
import sys

import uvicorn
from fastapi import FastAPI, Request
from PIL import Image
from transformers import pipeline

classify, app = pipeline("image-classification", sys.argv[1]), FastAPI()


@app.post("/labels")
async def labels(request: Request, top: int = 1):
    return classify(Image.open(io.BytesIO(await request.body())), top_k=top)


uvicorn.run(app, uds=sys.argv[2])
