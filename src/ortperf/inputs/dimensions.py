"""The free dimensions of a model's inputs, how they depend on each other, and the sizes that a user has pinned."""

from ortperf.errors import InputError, UsageError, unknown_name
from ortperf.inputs import dimension_roles, formulas
from ortperf.inputs.dimension_roles import Role
from ortperf.model.graph import Flow
from ortperf.model.load import Model
from ortperf.model.proto import denotations
from ortperf.runtime.ports import Port, fits, is_float
from ortperf.units import shape_text


class Dimensions:
    """A dimension's key is its name, or 'input[axis]' where it has none."""

    def __init__(self, model: Model, flow: Flow, dims: dict[str, int], shapes: dict[str, list[int]]) -> None:
        self._flow, self.ports = flow, {port.name: port for port in model.inputs}
        self.axes: dict[str, list[int | str]] = {}
        self.roles: dict[str, Role] = {}
        for port in model.inputs:
            self._add(port, shapes.get(port.name))
        self.formulas = {key: names for key in list(self.roles) if (names := self._symbols(key))}
        self.pinned: dict[str, int] = {}
        self._pin(model, dims, shapes)
        self.past = next((key for key, role in self.roles.items() if role is dimension_roles.PAST), None)
        self._spans: dict[str, str] = {}
        if self.past:
            self._arrange_decoder()
        self._follows = {key: other for key in self.roles if key not in self._spans and (other := self._masked_by(key))}

    def _add(self, port: Port, given: list[int] | None) -> None:
        if port.shape is None:
            shape = dimension_roles.guessed_shape(self._flow, port) if given is None else (None,) * len(given)
            port = Port(port.name, port.dtype, shape, port.kind)
        self.axes[port.name] = []
        for axis, size in enumerate(port.shape or ()):
            if not isinstance(size, int):
                size = size if size and size not in ("?", "-1", "None") else f"{port.name}[{axis}]"
                role = dimension_roles.role_of(self._flow, port, axis)
                self.roles[size] = dimension_roles.stronger(self.roles.get(size, role), role)
            self.axes[port.name].append(size)

    def _symbols(self, key: str) -> list[str]:
        """'batch-size' is a name; 'a - b' is a formula if a and b are dimensions, and so is '2*n'."""
        names = formulas.symbols(key)
        if len(names) == 1 and names[0] not in self.roles:
            role = self.roles[key]
            tried = sorted(
                range(1, 4 * role.usual + 1),
                key=lambda size: abs((formulas.evaluate(key, {names[0]: size}) or 0) - role.usual),
            )
            self.roles[names[0]] = role if not tried or tried[0] == role.usual else role._replace(usual=tried[0])
        return (
            names
            if all(name in self.roles for name in names)
            and formulas.evaluate(key, dict.fromkeys(names, 1000)) is not None
            else []
        )

    def _pin(self, model: Model, dims: dict[str, int], shapes: dict[str, list[int]]) -> None:
        denoted, asked = denotations(model.graph), list[tuple[int | str, int]]()
        for name, size in dims.items():
            if name not in self.roles and name not in denoted:
                raise unknown_name("free dimension", name, [*self.roles, *denoted])
            asked += (
                [(name, size)]
                if name in self.roles
                else [(self.axes[each][axis], size) for each, axis in denoted[name]]
            )
        for name, shape in shapes.items():
            if name not in self.ports:
                raise unknown_name("input", name, self.ports)
            if not fits(shape, self.ports[name]):
                raise InputError(f"The input '{name}' has the shape {shape_text(self.ports[name].shape)}, not {shape}.")
            asked += zip(self.axes[name], shape, strict=True)
        for key, size in asked:
            if isinstance(key, str) and self.pinned.setdefault(key, size) != size:
                raise UsageError(f"The dimension '{key}' is given two sizes, {self.pinned[key]} and {size}.")

    def _is_mask(self, name: str) -> bool:
        """An input that spans the whole context: it is not a cache, and does not stand for the new tokens."""
        reads = {(use.node.op, use.port) for use in self._flow.uses(name)}
        tokens = {("Gather", 1), ("GatherBlockQuantized", 1), ("EmbedLayerNormalization", 0)} & reads
        return "mask" in name.lower() or not (
            tokens
            or dimension_roles.is_rotated(self._flow, name)
            or "pos" in name.lower()
            or (is_float(self.ports[name].dtype) and len(self.axes[name]) > 2)
        )

    def _masked_by(self, key: str) -> str | None:
        """For a dimension that only a mask has, the length of the input that it masks."""
        holders = [name for name, axes in self.axes.items() if key in axes]
        if self.roles[key] is not dimension_roles.SEQUENCE or key in self.formulas or len(holders) != 1:
            return None
        if (
            self.axes[holders[0]][1:] != [key]
            or is_float(self.ports[holders[0]].dtype)
            or not self._is_mask(holders[0])
        ):
            return None
        earlier = list(self.axes)[: list(self.axes).index(holders[0])]
        lengths = [self.axes[name][1] for name in earlier if len(self.axes[name]) in (2, 3)]
        kinds = dimension_roles.SEQUENCE, dimension_roles.AUDIO, dimension_roles.FRAMES
        return next((each for each in lengths[::-1] if isinstance(each, str) and self.roles[each] in kinds), None)

    def _arrange_decoder(self) -> None:
        """Finds the dimension of the new tokens, and those that span the cache and the new tokens together."""
        holders = {key: [name for name, axes in self.axes.items() if key in axes] for key in self.roles}
        for key in self.roles:
            if (
                self.roles[key] is dimension_roles.PAST
                and holders[key]
                and all(len(self.axes[name]) < 3 for name in holders[key])
            ):
                self.roles[key] = dimension_roles.SEQUENCE
        lengths = [
            key
            for key, role in self.roles.items()
            if role is dimension_roles.SEQUENCE and holders[key] and not dimension_roles.of_encoder(key)
        ]
        lengths = [key for key in lengths if not any(dimension_roles.of_encoder(name) for name in holders[key])]
        spans = [
            key for key in lengths if all(self._is_mask(name) and self.axes[name][-1] == key for name in holders[key])
        ]
        fresh = [
            key
            for key in lengths
            if key not in spans
            and key not in self.formulas
            and all(len(self.axes[name]) < 4 or self._is_mask(name) for name in holders[key])
        ]
        of_tokens = [
            key
            for key in fresh
            if any(not is_float(self.ports[name].dtype) and not self._is_mask(name) for name in holders[key])
        ]
        for key in of_tokens or fresh:
            self.roles[key] = dimension_roles.NEW_TOKENS
        self._spans = dict.fromkeys(spans, (of_tokens or fresh or [""])[0])

    def _unset(self, key: str, sizes: dict[str, int], free: int | None) -> tuple[int, str]:
        role = self.roles[key]
        if self._follows.get(key) in sizes:
            return sizes[self._follows[key]], f"as {self._follows[key]}"
        alike = [
            other
            for other in self.pinned
            if self.roles[other] is role
            and role in (dimension_roles.BATCH, dimension_roles.PAST, dimension_roles.NEW_TOKENS)
        ]
        if alike and (role is not dimension_roles.BATCH or key.endswith("]")):
            return self.pinned[alike[0]], f"as {alike[0]}"
        if free and role in dimension_roles.PRECEDENCE:
            return free, "left free"
        if role is dimension_roles.NEW_TOKENS and self.past and sizes[self.past] == 0:
            return dimension_roles.SEQUENCE.usual, "a prompt, since the cache is empty"
        return role.usual, role.text

    def resolve(self, chosen: dict[str, int], free: int | None) -> tuple[dict[str, int], dict[str, str]]:
        """Every dimension's size and the reason for it. `free` replaces the usual sizes."""
        sizes, reasons = chosen | self.pinned, dict.fromkeys(self.pinned, "as given")
        plain = [key for key in self.roles if key not in self._spans and key not in self.formulas]
        for key in sorted(plain, key=lambda key: key != self.past):
            if key not in sizes:
                sizes[key], reasons[key] = self._unset(key, sizes, free)
        for key, fresh in self._spans.items():
            new = sizes.get(fresh, 1)
            if key in self.pinned and self.past and self.past not in self.pinned | chosen:
                for each in (each for each, role in self.roles.items() if role is dimension_roles.PAST):
                    sizes[each], reasons[each] = max(0, sizes[key] - new), f"{key} less the new tokens"
            if key not in sizes:
                sizes[key], reasons[key] = sizes.get(self.past or "", 0) + new, "the cache and the new tokens"
        for key in self.roles:
            if key not in sizes:
                size = formulas.evaluate(key, sizes)
                sizes[key], reasons[key] = (
                    (size, "from its formula") if size is not None else self._unset(key, sizes, free)
                )
        return sizes, reasons

    def adjustable(self) -> list[list[str]]:
        """What may be changed to make inputs fit, least costly first. Sizes of one kind mostly move together first."""
        order = (
            dimension_roles.FEATURES,
            dimension_roles.CHANNELS,
            dimension_roles.PAST,
            dimension_roles.SEQUENCE,
            dimension_roles.FRAMES,
            dimension_roles.AUDIO,
            dimension_roles.IMAGE,
            dimension_roles.FEATURE_MAP,
            dimension_roles.CLIP,
            dimension_roles.NEW_TOKENS,
            dimension_roles.ITEMS,
            dimension_roles.BATCH,
        )
        loose = [key for key in self.roles if key not in self.pinned]
        plain = [key for key in loose if key not in self._spans and key not in self.formulas]
        groups = [[key for key in plain if self.roles[key].text == role.text] for role in order]
        groups.append([key for key in plain if not any(key in group for group in groups)])
        moves: list[list[str]] = []
        for group in filter(None, groups):
            singles = [[key] for key in group[:8] if group[1:]]
            independent = len(group) <= 4 and self.roles[group[0]] in (dimension_roles.FEATURES, dimension_roles.BATCH)
            moves += [*singles, group] if independent else [group, *singles]
        return moves + [[key] for key in loose if key not in plain]

    @property
    def batch(self) -> str | None:
        """The dimension that counts the items in a run."""
        return next((key for key, role in self.roles.items() if role is dimension_roles.BATCH), None)

    def batch_in(self, shapes: dict[str, list[int]]) -> int | None:
        """The batch of a data set with these shapes."""
        for name, axes in self.axes.items():
            if self.batch is not None and self.batch in axes and len(shapes[name]) == len(axes):
                return shapes[name][axes.index(self.batch)]
        return None

    def shapes(self, sizes: dict[str, int]) -> dict[str, list[int]]:
        return {
            name: [size if isinstance(size, int) else sizes[size] for size in axes] for name, axes in self.axes.items()
        }
