"""Reads runs from a TensorBoard server that a test started."""

import json
import re
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from helpers.project import wait_until


class TensorBoardClient:
    """An HTTP client for the server whose URL appears in the text that `read_output` returns."""

    def __init__(self, read_output):
        self.url = wait_until(lambda: re.search(r"http://[\w.]+:\d+/\S*", read_output()))[0]
        self.root = self.url.partition("?")[0]
        self.opener = build_opener(HTTPCookieProcessor(), ProxyHandler({}))
        self.opener.open(self.url).close()

    def get_json(self, path, **query):
        try:
            with self.opener.open(f"{self.root}data/{path}?{urlencode(query)}") as response:
                return json.load(response)
        except HTTPError:  # TensorBoard has not read the events yet
            return []

    def get_curve(self, tag):
        runs = self.get_json("runs")
        points = self.get_json("plugin/scalars/scalars", run=runs[0], tag=tag) if runs else []
        return [(step, value) for _, step, value in points]

    def get_hparams(self):
        request = {"allowedStatuses": ["STATUS_SUCCESS"], "sliceSize": 99}
        groups = self.get_json("plugin/hparams/session_groups", request=json.dumps(request))
        return [
            (group["hparams"], {m["name"]["tag"]: m["value"] for m in group["metricValues"]})
            for group in (groups["sessionGroups"] if groups else [])
        ]


def assert_is_private(client):
    token = client.url.partition("token=")[2]
    anonymous_opener = build_opener(ProxyHandler({}))
    for url in (client.root, f"{client.root}data/runs", f"{client.root}?token={token[:-1]}"):
        with pytest.raises(HTTPError, match="403"):
            anonymous_opener.open(url)
