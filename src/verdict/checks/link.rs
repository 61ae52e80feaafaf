//! No PCIe link on the way to a GPU has lost lanes.

use super::prelude::*;
use super::response::PCI_RESPONSE;
use crate::sources::pci::Gpu;
use crate::sources::probe::Link;

pub static PCI_LINK: Check = Check {
    name: "pci_link",
    about: "No link between a GPU and its root port is [degraded](how-it-checks.md#links). It is not judged in a VM, nor on \
            a Grace or an integrated GPU.",
    kind: Kind::PartOf(&PCI_RESPONSE),
    closes: Gates::empty(),
    follows: &[&PCI_RESPONSE],
    reasons: &[&LINK_DEGRADED],
    rules: &[Rule::Gpu { gates: |context, gpu| has_real_links(context, gpu).then_some(Gates::empty()), test }],
};

static LINK_DEGRADED: Reason = Reason {
    code: "link_degraded",
    effect: Effect::Warning,
    means: "A link is narrower than both of its ends allow, and is also x4 or less, or narrower than it was, or than \
            that of another GPU of its model. The GPU works, more slowly.",
    fix: "At the next maintenance, reseat ADDRESS and its riser; if the slot or the riser has only that many lanes, \
          skip the check pci_link",
};

/// An A2 has eight lanes on a chip that has sixteen, so only a link this narrow is suspect by itself.
const NARROW: u8 = 4;

fn has_real_links(context: &Context<'_>, gpu: &PlannedGpu<'_>) -> bool {
    !context.facts.system.is_vm && !gpu.facts.device_id.shares_memory_with_the_cpu()
}

fn test(context: &Context<'_>, gpu: &PlannedGpu<'_>) -> Outcome {
    let links = links(context, gpu.facts);
    if links.is_empty() {
        return Err(Unmet::NotEvaluated(format!("the link of {} has not been read", gpu.facts.address)));
    }
    let mut outcome = Ok(());
    for (hop, link) in links.iter().enumerate() {
        let Some(capacity) = link.capacity.filter(|&capacity| link.width < capacity) else { continue };
        let wider_peer = context.facts.gpus().iter().find_map(|peer| {
            let its = self::links(context, peer).get(hop).filter(|its| its.width > link.width)?;
            (peer.device_id == gpu.facts.device_id).then(|| format!(", and that of {} at x{}", peer.address, its.width))
        });
        let is_its_own = link.below == gpu.facts.address;
        let comparison = match wider_peer {
            _ if link.widest > link.width => format!(", and was at x{}", link.widest),
            _ if is_its_own && gpu.facts.device_id.may_have_few_lanes() => continue,
            Some(peer) => peer,
            None if link.width <= NARROW => String::new(),
            None => {
                if has_lost_a_peer(context, gpu.facts) {
                    outcome = Err(Unmet::NotEvaluated("a GPU to compare with is missing".into()));
                }
                continue;
            }
        };
        let which = if is_its_own { "its link".into() } else { format!("the link of its switch {}", link.below) };
        return Err(LINK_DEGRADED
            .because(format!("{which} runs at x{} of x{capacity}{comparison}", link.width))
            .into());
    }
    outcome
}

fn has_lost_a_peer(context: &Context<'_>, gpu: &Gpu) -> bool {
    let is_present = |address| context.facts.gpus().iter().any(|peer| peer.address == address);
    context.facts.remembered.this_boot.gpus.iter().any(|(&address, &id)| id == gpu.device_id && !is_present(address))
}

fn links<'a>(context: &Context<'a>, gpu: &Gpu) -> &'a [Link] {
    context.facts.probe.get(&gpu.address).map_or(&[], |probed| &probed.links)
}
