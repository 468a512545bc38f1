"""A client of the daemon's `/metrics` and `/health`."""

from http.client import HTTPConnection

from prometheus_client.parser import text_string_to_metric_families

from servers.process import free_port


class Monitoring:
    def __init__(self, site):
        self.port = free_port()
        site.configure(metrics={"listen": f"inet:127.0.0.1:{self.port}"})

    def get(self, path):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request("GET", path)
        with connection.getresponse() as response:
            result = response.status, response.read().decode()
        connection.close()
        return result

    def samples(self):
        return {
            (sample.name.removeprefix("spamicity_"), *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
        }
