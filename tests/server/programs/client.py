"""The routes, as their caller sees them."""

import json

import httpx2


class Client:
    def __init__(self, url):
        self.http = httpx2.Client(base_url=url, timeout=60, trust_env=False)

    def post(self, path, status=200, **body):
        response = self.http.post(path, json=body)
        assert response.status_code == status, response.text
        return response.json() if status == 200 else response.json()["error"]

    def run(self, template, **body):
        return self.post("/v1/programs/run", template=template, **body)

    def refusal(self, template, **body):
        return self.run(template, status=400, **body)

    def events(self, path, **body):
        response = self.http.post(path, json={"stream": True, **body})
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        data = [event.removeprefix("data: ") for event in response.text.split("\n\n")[:-1]]
        return [text if text == "[DONE]" else json.loads(text) for text in data]
