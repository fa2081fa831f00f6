"""On the workstation: puts the roster on a broker, for peers that have no gateway to do so."""

import contextlib
import io
from pathlib import Path

from ansible.module_utils.basic import AnsibleModule

from covey.commands.fleet.status import spread
from covey_models.errors import CoveyError


def main() -> None:
    module = AnsibleModule({"fleet": {"type": "path", "required": True}})
    with contextlib.redirect_stdout(io.StringIO()) as said:
        try:
            spread(Path(module.params["fleet"]))
        except CoveyError as error:
            module.warn(f"New peers alone will spread the roster: {error.__context__ or error}")
    module.exit_json(changed=True, msg=said.getvalue())


if __name__ == "__main__":
    main()
