from importlib.metadata import distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def installed_for(requirements):
    """The distributions that pip would install for these on this machine, by name."""
    found, seen, waiting = {}, set(), [(line, "") for line in requirements]
    while waiting:
        line, extra = waiting.pop()
        requirement = Requirement(line)
        if line not in seen and (not requirement.marker or requirement.marker.evaluate({"extra": extra})):
            seen.add(line)
            found[canonicalize_name(requirement.name)] = needed = distribution(requirement.name)
            waiting += [(line, extra) for line in needed.requires or () for extra in requirement.extras or [""]]
    return found
