"""A fleet in memory whose keys follow from its members' names, so that none need be kept."""

import hashlib

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from covey.loopback import LoopbackFleet
from covey_protocol.identity import Identity


def _public_secret(name):
    return hashlib.sha256(name.encode()).digest()


class FleetWithKnownKeys(LoopbackFleet):
    def sign_roster(self, version, root):
        self._authority = Ed25519PrivateKey.from_private_bytes(_public_secret("authority"))
        for name, old in self.identities.items():
            signing = Ed25519PrivateKey.from_private_bytes(_public_secret(name))
            sealing = X25519PrivateKey.from_private_bytes(_public_secret(f"{name} sealing"))
            self.identities[name] = Identity(name, old.role, signing, sealing)
        return super().sign_roster(version, root)
