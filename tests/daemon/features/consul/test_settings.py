"""Each annotation gives what consul-k8s makes of it, or a problem."""

import pytest

from clustermesh.formats.records import Backend, Port
from daemon.features.consul.plan import Source, instances_for
from daemon.features.consul.settings import META, NAME, PORT, TAGS, WEIGHT, settings_of
from daemon.imports.pairs import Pair
from kube.types import ObjectMeta, Service

INVALID, AMBIGUOUS = "InvalidConsulAnnotation", "AmbiguousConsulAnnotation"


def read(annotations):
    return settings_of(Service(ObjectMeta("db", "shop", annotations=annotations)))


@pytest.mark.parametrize(
    ("annotation", "text", "field", "expected", "reason"),
    [
        (TAGS, r"a\,b\,c,d", "tags", ("a,b,c", "d"), None),
        (TAGS, r" a\,, ,\,b\\,c", "tags", ("a,", r",b\,c"), None),
        (NAME, " web ", "name", "web", None),
        (NAME, "Web", "name", "web", AMBIGUOUS),
        (PORT, "+8_080", "port", 8080, None),
        (PORT, "0100", "port", 100, AMBIGUOUS),
        (PORT, "http ", "port", "http", AMBIGUOUS),
        (PORT, "65536", "port", "65536", None),  # reported once no backend has that name
        (WEIGHT, "65535", "weight", 65535, None),
        (WEIGHT, "", "weight", 1, None),
        *((WEIGHT, bad, "weight", 1, INVALID) for bad in ("0", "-2", "65536", "2.5", " 2", "٢")),
        (META + "k", "é" * 256, "meta", (("k", "é" * 256),), None),
        (META + "k", "é" * 257, "meta", (), INVALID),
        (META + "consul-k", "v", "meta", (), INVALID),
    ],
    ids=lambda value: str(value)[-12:],
)
def test_a_value_is_read_or_reported(annotation, text, field, expected, reason):
    settings = read({annotation: text})
    assert getattr(settings, field) == expected
    assert [problem.reason for problem in settings.problems] == ([reason] if reason else [])


def test_annotations_and_ports_together_stay_within_consuls_meta_limit():
    settings = read({f"{META}k{n:02}": "v" for n in range(60)})
    ports = tuple(Port(f"p{n}", n, "TCP", "http") for n in range(1, 60))
    source = Source([Backend("10.1.0.1", ports, zone="a")])
    pair = Pair("shop", "db", "east")
    [instance] = instances_for("west", pair, settings, ports[0], source).values()
    assert len(instance.registration.meta) == 64
    assert len(settings.problems) == 3


def test_our_derived_service_has_its_imports_name_and_ciliums_keeps_its_own():
    labels = {"multicluster.kubernetes.io/service-name": "cart"}

    def name(annotations):
        meta = ObjectMeta("derived-bsqa4s8pq5", "shop", labels=labels, annotations=annotations)
        return settings_of(Service(meta)).name

    assert name({"clustermesh-sync.dev/managed": "true"}) == "cart-shop"
    assert name({}) == "derived-bsqa4s8pq5-shop"
