//! Which models a request goes to, in order: one decision for each human turn, and none for a tool's result.

use std::cmp::Reverse;

use axum::http::StatusCode;

use super::request::Incoming;
use super::{Endpoint, Refusal};
use crate::router::config::{Model, Router};
use crate::router::policy::{Context, Current};
use crate::router::store::Memory;
use crate::router::{Needs, Reason, Routing};

/// The reason given when the request itself names the model.
const DIRECT: &str = "direct";

/// Where a request goes, and why.
#[derive(Default)]
pub struct Plan {
    /// The models that fit, in order; never empty. Their circuits are asked as each comes up.
    pub candidates: Vec<String>,
    pub reason: String,
    /// The id of the turn's decision.
    pub decision: Option<String>,
    pub kind: Option<String>,
    /// What a router in shadow mode would have used.
    pub shadow: Option<String>,
}

pub async fn plan(routing: &Routing, endpoint: Endpoint, incoming: &Incoming) -> Result<Plan, Refusal> {
    let (config, conversation) = (&routing.config, &incoming.conversation);
    let needs = Needs { api: Some(endpoint.api()), ..conversation.needs };
    if let Some(router) = config.routers.get(&incoming.model) {
        return routed(routing, router, endpoint, incoming, needs).await;
    }
    let model = config.model(&incoming.model).ok_or_else(|| unknown(routing, &incoming.model))?;
    if let Some(problem) = model.cannot_speak(endpoint.api()) {
        return Err(Refusal::invalid("no_fit", format!("model `{}` {problem}", model.name)));
    }
    // If a fallback answered last and signed what it said, the conversation belongs to that provider now.
    let memory = if conversation.pinned { routing.recall(&conversation.earlier).await } else { None };
    let signer = memory.filter(|(_, memory)| model.fallback.contains(&memory.model));
    let signer = signer.map(|(_, memory)| &config.models[&memory.model]);
    let signer = signer.filter(|signer| {
        signer.cannot_speak(endpoint.api()).is_none() && !signer.shares_provider_with(model)
    });
    let first = signer.unwrap_or(model);
    let context = Context {
        current: Current::Known(first),
        needs,
        is_pinned: conversation.pinned,
        ..Context::default()
    };
    let others = routing.consult(context, |now| {
        now.fitting(now.chain(None, model).into_iter().filter(|it| it.name != first.name))
    });
    let candidates = [first.name.clone()].into_iter().chain(others).collect();
    Ok(Plan { candidates, reason: DIRECT.into(), ..Plan::default() })
}

fn unknown(routing: &Routing, name: &str) -> Refusal {
    let names: Vec<_> = routing.config.names().collect();
    let advice = match names.is_empty() {
        true => "this server has none; write a file with `layad init` and give it to `layad serve --config`"
            .into(),
        false => format!("ask for one of {}, or list this name in a model's `aliases`", names.join(", ")),
    };
    Refusal::new(
        StatusCode::NOT_FOUND,
        "model_not_found",
        format!("there is no router or model `{name:.200}`: {advice}"),
    )
}

async fn routed(
    routing: &Routing,
    router: &Router,
    endpoint: Endpoint,
    incoming: &Incoming,
    needs: Needs,
) -> Result<Plan, Refusal> {
    let (models, conversation) = (&routing.config.models, &incoming.conversation);
    let Some(default) = router.default.as_ref().map(|name| &models[name]) else {
        return Err(Refusal::invalid(
            "no_fit",
            format!("router `{}` needs a `default` model to proxy", router.name),
        ));
    };
    let memory = routing.recall(&conversation.earlier).await;
    let current = memory.as_ref().map_or(default, |(_, memory)| &models[&memory.model]);
    let context = Context {
        current: Current::Known(current),
        needs,
        kind: None,
        is_approval: memory.is_some() && conversation.is_approval(),
        is_pinned: memory.is_some() && conversation.pinned,
    };
    let stay = |first| stay(routing, router, context, [first, default]);

    let kept = Reason::Kept.to_string();
    match memory {
        Some((position, Memory { decision, kind, .. })) if position < conversation.earlier_this_turn => {
            return Ok(Plan { candidates: stay(current)?, reason: kept, decision, kind, shadow: None });
        }
        _ if endpoint == Endpoint::CountTokens => {
            return Ok(Plan { candidates: stay(current)?, reason: kept, ..Plan::default() });
        }
        _ => {}
    }
    let text = conversation.text(router.history, false).map(Into::into);
    let decision = routing.decide(router, text, context, false).await;
    let candidates = match decision.apply {
        true if !decision.candidates.is_empty() => decision.candidates,
        false if !context.is_pinned => stay(default)?,
        _ => stay(current)?,
    };
    let shadow = decision.chain.into_iter().next().filter(|_| !decision.apply);
    Ok(Plan {
        candidates,
        reason: decision.reason.to_string(),
        decision: Some(decision.id),
        kind: decision.kind,
        shadow,
    })
}

/// The first of these models' chains in which something fits.
///
/// A request's size is only estimated. So if size alone rules them all out, it goes to the largest, whose
/// provider either serves it or refuses in the words that make a client shorten its conversation.
fn stay(
    routing: &Routing,
    router: &Router,
    context: Context,
    firsts: [&Model; 2],
) -> Result<Vec<String>, Refusal> {
    let fitting = routing.consult(context, |now| {
        firsts.iter().map(|first| now.fitting(now.chain(Some(router), first))).find(|chain| !chain.is_empty())
    });
    if let Some(chain) = fitting {
        return Ok(chain);
    }
    routing.consult(Context { needs: Needs { tokens: 0, ..context.needs }, ..context }, |now| {
        let mut models: Vec<_> = firsts.iter().flat_map(|first| now.chain(Some(router), first)).collect();
        models.sort_by_key(|model| (Reverse(model.context), &model.name));
        models.dedup_by_key(|model| &model.name);
        let problems: Option<Vec<_>> =
            models.iter().map(|model| Some(format!("`{}` {}", model.name, now.misfit(model)?))).collect();
        match problems {
            None => Ok(now.fitting(models)),
            Some(problems) => Err(Refusal::invalid(
                "no_fit",
                format!("no model can serve this request: {}", problems.join("; ")),
            )),
        }
    })
}
