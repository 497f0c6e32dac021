//! Which device a name and its requirements get, and why. An API is asked only when its index comes.

use tensorweft_runtime::demand::{Capacity, Demand};

use super::machine::{Machine, Route, visible};
use super::race::Race;
use super::request::{Api, Request, unavailable};
use super::{DeviceInfo, DeviceOptions};
use crate::{Error, Result};

const SEE_DEVICES: &str = "choose a device that `weft devices` lists";
const SEE_DOCTOR: &str = "`weft doctor` gives the remedy for each back end";
const ASK_FOR_GPU: &str = "the device `gpu` takes one all the same";
const BEST: &str = "it is the best usable GPU";

pub struct Choice<T> {
    pub opened: T,
    pub info: DeviceInfo,
    pub reason: String,
    /// Of a GPU that was taken where the CPU could have been.
    pub optional_capacity: Option<Capacity>,
}

pub fn choose<M: Machine>(machine: &M, request: Request, options: &DeviceOptions) -> Result<Choice<M::Opened>> {
    let choice = match request {
        Request::Named(api, index) => named(machine, api, index, options),
        Request::Auto if options.allows(Api::Cpu) => best_gpu(machine, options, true).or_else(|why_not| {
            Ok(Choice { reason: why_not.message().into(), ..named(machine, Api::Cpu, None, options)? })
        }),
        Request::Auto | Request::Gpu => best_gpu(machine, options, false),
    };
    choice.map_err(|error| error.at(format_args!("device {request} is not available")))
}

/// The first of an API's devices that may be used. If that one fails to open, no other takes its place.
fn named<M: Machine>(
    machine: &M,
    api: Api,
    index: Option<usize>,
    options: &DeviceOptions,
) -> Result<Choice<M::Opened>> {
    let routes = local_card_first(machine, machine.routes(api)?, options);
    let mut refusals = Vec::new();
    for route in routes.iter().filter(|route| index.is_none_or(|index| index == route.index)) {
        match eligible(machine, route, options) {
            Ok(()) => return Ok(chosen(machine.open(route)?, route, "it was asked for", &refusals)),
            Err(refusal) => refusals.push(refusal),
        }
    }
    Err(match refusals.first().and_then(Error::help) {
        Some(help) => unavailable(joined(None, &refusals), help),
        None => {
            let ids: Vec<&str> = routes.iter().map(|route| &route.info.id[..]).collect();
            unavailable(format!("there is only {}", ids.join(", ")), SEE_DEVICES)
        }
    })
}

/// The first hardware GPU that meets the requirements, opens, and gives a known answer. Where the CPU could run instead,
/// it must also be the better of the two.
fn best_gpu<M: Machine>(machine: &M, options: &DeviceOptions, beside_cpu: bool) -> Result<Choice<M::Opened>> {
    let demand = options.demand().filter(|_| beside_cpu);
    let mut passed_over = Vec::new();
    for api in Api::GPUS.into_iter().filter(|&api| options.allows(api)) {
        let routes = machine.routes(api).map_err(|error| passed_over.push(error.at(api))).unwrap_or_default();
        for route in local_card_first(machine, routes, options) {
            let usable = match route.info.software {
                true => Err(refusal(&route, "is a software adapter", SEE_DOCTOR)),
                false => eligible(machine, &route, options),
            };
            // Asked only now, since finding out compiles the model. No other GPU would do better.
            if let (Ok(()), Some(demand)) = (&usable, demand)
                && let Some(why) = demand.too_small()
            {
                return Err(unavailable(format!("{why}; {ASK_FOR_GPU}"), SEE_DEVICES));
            }
            let tried = usable.and_then(|()| match beside_cpu {
                true => better_than_cpu(machine, &route, demand),
                false => Ok((proven(machine, &route)?, BEST.into())),
            });
            match tried {
                Ok((opened, why)) => {
                    let optional_capacity = beside_cpu.then(|| route.capacity());
                    return Ok(Choice { optional_capacity, ..chosen(opened, &route, &why, &passed_over) });
                }
                Err(error) => passed_over.push(error),
            }
        }
    }
    let is_declined = passed_over.iter().any(|error| error.help() == Some(ASK_FOR_GPU));
    let lead = if is_declined { "no GPU is better than the CPU" } else { "no usable hardware GPU was found" };
    let sole_remedy = passed_over.first().and_then(Error::help).filter(|_| passed_over.len() == 1);
    Err(unavailable(joined(Some(lead), &passed_over), sole_remedy.unwrap_or(SEE_DOCTOR)))
}

/// The GPU, [`proven`], and why it is taken. It must hold the model, and an integrated one must outrun the CPU.
fn better_than_cpu<M: Machine>(machine: &M, route: &Route, demand: Option<&Demand>) -> Result<(M::Opened, String)> {
    if let Some(why) = demand.and_then(|demand| demand.too_big(route.capacity())) {
        return Err(refusal(route, &format!("is too small: {why}"), ASK_FOR_GPU));
    }
    if !route.integrated {
        return Ok((proven(machine, route)?, BEST.into()));
    }
    let lost = |race: Race| refusal(route, &format!("is integrated, and {race}"), ASK_FOR_GPU);
    let earlier = machine.earlier_race(route);
    if let Some(race) = earlier.filter(|race| !race.gpu_wins()) {
        return Err(lost(race));
    }
    let opened = proven(machine, route)?;
    let race = earlier.map_or_else(|| machine.race(route, &opened), Ok);
    let race = race.map_err(|error| refusal(route, &format!("failed to be timed: {}", error.message()), SEE_DOCTOR))?;
    if race.gpu_wins() { Ok((opened, format!("{BEST}, and {race}"))) } else { Err(lost(race)) }
}

/// `routes`, starting at the card of the local rank.
fn local_card_first(machine: &impl Machine, mut routes: Vec<Route>, options: &DeviceOptions) -> Vec<Route> {
    if options.local_rank > 0 {
        let usable = |at: &usize| !routes[*at].info.software && eligible(machine, &routes[*at], options).is_ok();
        let cards: Vec<usize> = (0..routes.len()).filter(usable).collect();
        routes.rotate_left(options.local_rank.checked_rem(cards.len()).map_or(0, |index| cards[index]));
    }
    routes
}

/// Whether the device is visible and meets the requirements.
pub fn eligible(machine: &impl Machine, route: &Route, options: &DeviceOptions) -> Result<()> {
    visible(machine, route).map_err(|hidden| refusal(route, hidden.message(), hidden.help().unwrap_or(SEE_DOCTOR)))?;
    let help = "run this on a machine that has such a GPU, or lower the requirement";
    options.shortfall(route.api, &route.info).map_or(Ok(()), |shortfall| Err(refusal(route, &shortfall, help)))
}

/// The device, opened, once it has given a known answer.
pub fn proven<M: Machine>(machine: &M, route: &Route) -> Result<M::Opened> {
    let failed = |what, error: Error| {
        refusal(route, &format!("{what}: {}", error.message()), error.help().unwrap_or(SEE_DOCTOR))
    };
    let opened = machine.open(route).map_err(|error| failed("failed to open", error))?;
    machine.check(&opened).map_err(|error| failed("failed the known-answer kernel", error))?;
    Ok(opened)
}

fn refusal(route: &Route, why: &str, help: &str) -> Error {
    unavailable(format!("{} {why}", route.info.id), help)
}

fn chosen<T>(opened: T, route: &Route, why: &str, passed_over: &[Error]) -> Choice<T> {
    Choice { opened, info: route.info.clone(), reason: joined(Some(why), passed_over), optional_capacity: None }
}

fn joined(lead: Option<&str>, errors: &[Error]) -> String {
    lead.into_iter().chain(errors.iter().map(Error::message)).collect::<Vec<_>>().join("; ")
}
