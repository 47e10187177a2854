"""Takes a request's path and query apart the way kube-apiserver does."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeVar

from yarl import URL

from vmi_metrics.apiservice.authorization import Access
from vmi_metrics.apiservice.resources import ApiVersion, Query, Resource
from vmi_metrics.apiservice.wire import fields, labels, tables
from vmi_metrics.apiservice.wire.status import StatusError

Parsed = TypeVar("Parsed")

_PATH = re.compile(
    r"/apis/([^/]+)/([^/]+)(/watch)?(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+)(?:/([^/]+))?)?/?"
)
_LONGEST_REMEMBERED_CHARS = 256
_MAX_REMEMBERED = 4096


def _remembering(parse: Callable[[str], Parsed]) -> Callable[[str], Parsed]:
    """Every HPA asks the same thing again and again."""
    cached = lru_cache(maxsize=_MAX_REMEMBERED)(parse)
    return lambda text: cached(text) if len(text) <= _LONGEST_REMEMBERED_CHARS else parse(text)


_read_labels = _remembering(labels.parse)


@_remembering
def read_params(raw_query: str) -> Mapping[str, str]:
    return URL.build(query_string=raw_query, encoded=True).query


class Route(NamedTuple):
    resource: Resource
    api_version: str
    access: Access
    is_watch: bool


class Router:
    def __init__(self, versions: Sequence[ApiVersion]) -> None:
        self._resources = {
            (version.group, version.version, resource.name): resource
            for version in versions
            for resource in version.resources
        }
        self.find = _remembering(self._find)

    def _find(self, path: str) -> Route | None:
        match = _PATH.fullmatch(path)
        if not match:
            return None
        group, version, watch, namespace, parent, name, subresource = match.groups("")
        full_name = f"{parent}/{subresource}" if subresource else parent
        resource = self._resources.get((group, version, full_name))
        verb = "get" if name else "list"
        if resource is None or verb not in resource.verbs:
            return None
        if (namespace and not resource.is_namespaced) or (
            name and resource.is_namespaced and not namespace
        ):
            return None
        access = Access(verb, group, version, parent, subresource, namespace, name)
        return Route(resource, f"{group}/{version}", access, bool(watch))


def read_query(route: Route, params: Mapping[str, str], accept: str) -> Query:
    if route.is_watch or params.get("watch", "false").lower() not in {"false", "0"}:
        raise StatusError(405, "metrics cannot be watched; list them again instead")
    label_text, field_text = params.get("labelSelector", ""), params.get("fieldSelector")
    return Query(
        route.api_version,
        route.access.namespace or None,
        route.access.name or None,
        _parse("labelSelector", _read_labels, label_text),
        _parse("fieldSelector", fields.parse, field_text) if field_text else fields.EVERYTHING,
        tables.requested_version(accept),
        params,
    )


def _parse(parameter: str, parse: Callable[[str], Parsed], text: str) -> Parsed:
    try:
        return parse(text)
    except labels.SelectorError as error:
        raise StatusError(400, f"invalid {parameter}: {error}") from error
