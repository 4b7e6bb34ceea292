"""The methods and baselines of the AIM 2022 Reversed ISP challenge, in one module per team."""

from learned.architectures.aim2022 import (
    cvip,
    cycleisp,
    hit,
    invisp,
    mbispld,
    mialgo,
    noahtcv,
    oemask,
    pixeljump,
    rfd_unet,
    risp,
    rispnet,
    ssdnet,
    style,
    unet,
)
from learned.architectures.aim2022.base import Method, MethodBatch, NetworkInput

METHODS = {
    "mbispld": mbispld.ENTRY,
    "noahtcv": noahtcv.ENTRY,
    "mialgo": mialgo.ENTRY,
    "rispnet": rispnet.ENTRY,
    "liteisp": hit.LITEISP,
    "hit-nafnet": hit.NAFNET,
    "ssdnet": ssdnet.ENTRY,
    "oemask": oemask.ENTRY,
    "rfd-unet": rfd_unet.ENTRY,
    "risp": risp.ENTRY,
    "style": style.ENTRY,
    "pixeljump": pixeljump.ENTRY,
    "cvip": cvip.ENTRY,
    "cycleisp": cycleisp.ENTRY,
    "invisp": invisp.ENTRY,
    "unet-aim22": unet.ENTRY,
}

__all__ = ["METHODS", "Method", "MethodBatch", "NetworkInput"]
