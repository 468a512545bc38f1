"""A mypy plugin that reads Cython's `cython.uint[::1]` as the `memoryview[int]` it is when uncompiled."""

from functools import partial

from mypy.plugin import Plugin

ITEM_TYPES = {
    "cython.double": "builtins.float",
    **{
        f"cython.{name}": "builtins.int"
        for name in ("int", "longlong", "uchar", "uint", "ulonglong", "ushort")
    },
}


def scalar_or_view(item_type, context):
    item = context.api.named_type(item_type, [])
    return context.api.named_type("builtins.memoryview", [item]) if context.type.args else item


class TypedViews(Plugin):
    def get_type_analyze_hook(self, fullname):
        return partial(scalar_or_view, ITEM_TYPES[fullname]) if fullname in ITEM_TYPES else None


def plugin(version):
    return TypedViews
