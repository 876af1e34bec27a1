"""How ordinary an English word is in what people say to a coding agent, in three grades.

A catalog of three skills cannot show that "fix" says less than "Kafka", so `util.ranking` takes that from here. One
form of a word stands for all. A word that is not listed counts as rare.
"""

FILLER = """
a able about above across actually after again against ago ahead all almost along already also although always am among
an and another any anybody anyone anything anyway anywhere are aren arent around as ask asked asking asks at away back
bad be became because become been before behind being below beside besides best better between beyond big bit both btw
but by bye came can cannot cant certain come comes coming cool could couldn currently day definitely did didn do does
doesn doesnt doing don done dont down during each eg either else enough especially etc even ever every everybody
everyone everything exactly far few fine first for from further gave get gets getting give given gives go goes going
gone gonna good got gotta great had hadn has hasn have haven having he hello help helps her here hers hey hi him his hmm
hour how however ie if ill im in including indeed inside instead into is isn isnt it its itself ive just keep kind kinda
know last later least less let lets like likely little ll long look looked looking looks lot lots made make makes making
many may maybe me mean means mention mentions might mine more most mostly much must my myself near nearly need needed
needs neither never new next nice no nobody none nope nor not nothing now of off often oh ok okay old on once one ones
only onto or other others otherwise our ours out outside over own per perhaps please pls pretty probably proceed put
quite rather re really redacted right said same say says see seem seems seen several shall she should shouldn simply
since so some somebody somehow someone something sometimes somewhere soon sorry sounds still stuff such sure take takes
tell than thank thanks that thats the their theirs them themselves then there therefore these they thing things think
this those though thought three through throughout thus thx till to today together told tomorrow too took toward towards
tried trigger triggers try trying two under unless until up upon us use used useful user users uses using usually ve
versus very via vs wanna want wanted wants was wasn way we week well went were weren what whatever whats when whenever
where whereas wherever whether which while who whom whose why will with within without won would wouldn wow yeah year
yep yes yesterday yet you your youre yours yourself
al auf aus avec bei bitte como con da dans das de del dem den der des du ein eine einen el en es est et für ich il ist
la las le les los mit ne nicht para pas por pour que qui se sur um uma un una und une von zu
"""
"""Words that say nothing about a subject. The last lines have the commonest of a few other languages."""

EVERYDAY = """
access action add address agent allow answer app application apply approach argument array assistant available avoid
base basic began begin behavior behaviour block body bool boolean bottom branch break bring broke broken bug build built
button call case cause change check choose chose class claude clean cleanup clear cli click client close code codebase
codex command comment commit common complete component config configuration configure confirm consider const constant
contain content context continue copy correct cover crash create current custom data date debug decide def default
define delete dependency describe description detail dev develop developer development diff difference different direct
directory disable display docs documentation due duplicate early easy edit empty enable end ensure entire entry env
environment err error event example exception execute exist existing exit expect explain export extra fail failure false
fast feature field figure file final find finish fix flag folder follow format found full func function general generate
git github guide handle handler happen hard helper high id idea ids implement implementation import improve include
index info information init initial input insert install instruction int invalid issue item job js json key large latest
leave left level lib library limit line link lint list load local log logic loop low main manage manual match md merge
message method minor minute miss missing mode model modify module move multiple name necessary nil node normal note npm
null number object open operation option order original output package page parameter part pass path people place plan
point possible prefer prepare present previous print problem process produce program project prompt proper property
provide pull push py question quick ran read readme ready real reason recent recommend refactor reference relate
relevant remove rename repeat replace reply report repository request require resolve response rest restart result
return revert review rewrite root run save scope script second section select self send sent separate server service
session set setting setup short show shown side similar simple simplify single size skip slow small source specific
split src stack standard start state statement status step stop str string structure suggest suggestion summarise
summarize summary support switch system target task terminal test text time tmp todo tool top total traceback true ts
turn txt type typo undefined understand undo unit unknown unused update usage util valid value var variable verify
version view wait walk warn warning whole work workflow wrap write written wrong wrote
"""
"""Words of any coding request, whatever it is about."""

COMMON = """
abort absolute abstract accept accessible accident accord account accuracy accurate achieve act active activity actual
adapt adapter adjust admin adopt advance advantage advice advise affect afternoon age agenda agentic aggregate agree ai
aim air alert algorithm alias align alive allocate alone alpha alphabetical alter alternative amount analyse analysis
analyst analytics analyze anchor angle angry animal animation annotate announce annual anonymous api apparent appear
append apple appropriate approval approve arbitrary architect architectural architecture archive area arm army arrange
arrive arrow art article artifact aspect assemble assert assess asset assign assist associate assume assumption async
asynchronous atomic attach attack attempt attend attention attribute audience audio audit aunt auth authenticate author
authorize auto automate automatic automation autumn average await aware baby backend background backoff backport backup
backward badge bag balance ball band bank banner bar bare baseline basis batch battery beach beat beautiful bed beer
believe belong benchmark benefit beta bike bill bin binary bind bird birthday black blank blob blog blood blue board
boat boilerplate bold bone book boolean boost boot bootstrap border borrow boss bot bottle bottleneck bought bound
boundary box boy brain brand bread breakdown breakfast bridge brief bright broad brother brought browse browser bucket
budget buffer bulk bullet bump bundle burn bury bus business busy butter buy bypass byte cache cake calculate calendar
callback caller camera campaign cancel candidate canonical capability capacity capital capture car card care career
careful carry cart cast cat catalog catch category caught cc cd cell center central centralize centre chain challenge
chance changeset channel chapter char character charge chart chat cheap checkbox checklist checkout checkpoint cheese
chicken child children choice chunk church ci cinema circle circular city claim clarify classic classify clause climate
climb clock clone closure clothes cloud cluster coast coat coffee cold collapse colleague collect collection collector
college color colour column com combine comma commerce communicate community compact company compare comparison
compatibility compatible compete compile compiler complain complex complexity compliance complicate compose
comprehension comprehensive compress compute computer concept concern concise conclusion concrete concurrency concurrent
condition conditional confidence conflict confuse connect connection consistency consistent console consolidate
constraint construct constructor consume consumer contact container continuous contract contrast contribute contributor
control controller convention conversation conversion convert cook cookie coordinate copyright core corner corrupt cost
count counter country couple course cousin coverage cp cpu creator credential credit criteria critical cron cross cry
culture cup curate cursor curve customer customize cut cycle daemon daily damage dance danger dark dashboard database
dataset datetime daughter db dead deadline deadlock deal dear death debounce debt decimal decision declare decode
decorator decrease dedicated deep defer definition degree delay delegate deliver delivery demand demo deny depend deploy
deployment deprecate depth derive design desire desk desktop destination destroy detect determine deterministic device
diagnose diagnostic diagram dialog dict dictionary die difficult digit digital dimension dinner direction dirty
disappear discard disconnect discover discovery discuss discussion dish disk dispatch dist distance distinct distribute
distribution div divide docstring doctor document dog dollar dom domain door dot double doubt download draft drag drain
draw drawn dream dress drew drift drink drive driven driver drop dropdown dry dump duration dynamic e2e earth eat echo
economy edge editor effect effective efficiency efficient effort egg election element eliminate email embed emit
employee encode encounter encrypt endpoint enemy energy enforce engine engineer enhance enjoy enter enterprise entity
enum equal equivalent escape essay essential establish estimate eval evaluate evening eventual evidence exact examine
exceed except exchange exclude exec executable exercise expand expense expensive experience experiment expert expire
explanation explicit explore exponential expose express expression extend extension external extract eye face fact
factor factory fair fake fall fallback familiar family farm fatal father fault favorite favourite fear feed feedback
feel feet felt fetch fewer fight filename fill film filter finance financial fire fish fit five fixture flaky flat
flexible flight float floor flow flower flush fly focus fold font foo food football footer force foreign forest forever
forget fork form formal formula forward foundation four fragment frame framework free freeze frequency frequent fresh
friend friendly front frontend fruit fun functional functionality fundamental funny furniture future gain game gap
garbage garden gate gateway gather generator generic getter gift girl gitignore glad glass glob global goal gold
government grab graceful grade grammar grant graph gray green grep grey grid ground group grow growth guarantee guard
guess guest guidance guideline guitar gym habit hair half hand hang happy hardcode hardware harness hash hat hate head
header heading headless health healthy heap hear heart heat heavy height held hero hidden hide hierarchy highlight hill
hint history hit hold hole holiday home homepage honest hook hope horizontal horse hospital host hot hotel hotfix house
hover http https huge human hundred hungry hurt husband ice icon ide ideal identical identifier identify identity
idiomatic idle ignore ill image imagine immediate immutable impact implicit important impossible incident incoming
incomplete inconsistent incorrect increase increment incremental indent independent indicate individual industry infer
infinite infra infrastructure inherit inheritance initialize inject inline inner insight inspect instance instant
integer integrate integration integrity intend intent interact interactive interest interface intermittent internal
internet interpret interrupt interval interview intro introduce invent inventory investigate invite invoice invoke
involve io ip island isolate iterate iteration iterator join joke journey judge juice jump junk jwt kept kernel keyboard
keyword kick kid kill king kitchen knew knowledge known lab label lack lag lake lambda land language laptop late latency
laugh launch law layer layout lazy lead leader leak learn leg legacy legal lemon length lesson letter leverage licence
license lie life lifecycle lifetime lift light lightweight linear linter linting listen listener literal live llm loader
localhost locate location lock lockfile logger login logo logout lookup loose lose loss lost love lower lowercase ls
luck lunch machine macro magic mail maintain maintainer maintenance major man manager mandatory manifest manipulate map
margin mark marker market marketing marry mask master material math matrix matter max maximum mcp meal meant measure
meat mechanism media medicine medium meet meeting member memoize memory men menu mess met meta metadata metric
microservice middle middleware migrate migration milk million min mind mini minimal minimize minimum mirror mismatch
mistake mix mobile mock modal modern moment money monitor monolith monorepo month monthly mood moon morning mother
motion mount mountain mouse mouth movie multi museum music mutable mutate mutex mv namespace narrow nation native
natural nature nav navbar navigate navigation negative neighbor neighbour nest net network neutral news night nightly
noise noisy non normalize notebook notice notification notify novel nullable numeric oauth observe obsolete obtain
obvious occur ocean odd offer office official offline offset oil omit onboarding online operate operator opinion
opportunity opposite optimal optimise optimization optimize optional orange orchestrate ordinary org organise
organization organize orient origin orm os outcome outdated outer outline overall overflow overhead overlap overlay
overload override overview overwrite owner pack pad padding pagination paid pain paint pair panel panic paper paragraph
parallel param parent parity park parse parser partial particular partner party password past paste patch pattern pause
pay payload payment peak peer pending percent percentage perfect perform performance period permanent permission permit
persist persistent person personal pet phase phone photo phrase physical piano pick picture piece pin ping pipe pipeline
pixel pizza placeholder plain planet plant plate platform play player plot plugin plus pod poem poetry pointer police
policy polish politics poll polymorphism pool poor pop popular populate popup port portable portal position positive
post potential power powerful practical practice pre precise precision predict preference prefix preserve preset
president press pressure prevent preview price primary primitive principle prior priority privacy private pro probe
procedure prod product production professional profile progress promise promote proof prop proposal propose protect
protocol prototype prove provider proxy prune public publish purchase pure purpose qa quality quantity quarter quarterly
query queue quiet quit quote race rain raise ram random range rank rapid rare rate ratio raw reach readable reader
realize rebase rebuild recall receive receiver recipe recognize reconcile reconnect record recover recovery recreate
recursion recursive red redirect redo reduce redundant ref refer refine reflect reformat refresh refuse regard
regenerate regex region register registry regression regular reinstall reject relationship relative relax release
reliable reload rely remain remember remind remote render reorder repair represent repro reproduce requirement rerun
research reserve reset resize resolution resource respect respond responsible responsive restaurant restore restrict
restructure resume retain retrieve retry reusable reuse reveal revenue reverse reviewer revise revision rice rich rid
ride ring rise risk river rm road roadmap robust rock role roll rollback room rotate rough round route router routine
row rule runner runtime safe safety salad sale salt sample sandbox sanity satisfy sauce scaffold scale scan scenario
scene schedule schema school science score scratch screen screenshot scroll sdk sea search season secret secure security
seed seek segfault segment selector sell semantic senior sense sensitive sentence sequence sequential serial serialize
series serious serve serverless setter settle seven severe severity sh shadow shallow shape share sharp sheet shell
shift ship shirt shoe shop shortcut shorten shot shower shrink shut shutdown sick sidebar sign signal signature
significant signup silence silent simulate sing singleton sister sit site situation six sketch skill skin sky slack
sleep slice slide slight slot slug smart smell smile smoke smooth snap snapshot snippet snow social socket sofa soft
software solid solution solve son song sort sound soup space span spare spawn speak spec special specify speech speed
spell spend spent spike spin spinner sport spot spread spring sprint square squash ssh ssl stable staff stage staging
stale stand standalone star startup stash stat static statistic stay stderr stdin stdout steady stick stock stone stood
storage store story straight strange strategy stream street strength stress strict strip strong struct stub stuck
student study stupid style sub subagent subclass subject submit submodule subscribe subscription subset substitute
subtle succeed success successful sudden sudo sufficient suffix sugar suit suitable suite sum summer sun super supply
suppose suppress surface surprise survey survive suspect svg swap sweep sweet swim symbol symlink symptom sync
synchronous syntax tab table tag tail taken talk taste tax tea teach teacher team tear tech technical technique
technology telemetry temp temperature template temporary ten term terminate theme theory thin third thorough thousand
thread threshold throttle throughput throw thrown ticket tidy tie tier tight timeline timeout timer timestamp timezone
tiny tip tired title tls toggle token tone tonight toolchain toolkit tooltip tooth topic touch tour town toy trace track
trade tradeoff traffic trail train trait transaction transcript transfer transform transient transition translate
transport travel treat tree trend triage trial trick trim trip trivial trouble troubleshoot truck truncate trust truth
tune tuple tutorial tweak twice typecheck typical ugly ui unable unavailable unchanged uncle unclear underlying
understood unexpected unhandled unify uninstall union unique universal university unnecessary unrelated unsafe unset
unsupported upgrade upload upper uppercase upstream urgent url username utility uuid ux vacation vague validate
validation variant variation various vary vector vegetable vendor venv verbose verdict verification vertical video
village virtual visible vision visit visitor visual visualize voice void volume vote vulnerability wake wall war warm
wash waste watch water wave weak wear weather web webhook website websocket wedding weekend weekly weight weird welcome
wheel white whitespace wide widget width wife wiki wild win wind window wine winter wire wise wish woman women wonder
wood word workaround worker workload workout workspace worktree world worry worse worst worth wrapper writer written
yellow yield young zero zip zone zoom
"""
"""Ordinary English, and the words that most programmers meet every week."""

COMMON_NAMES = """
android angular anthropic april august aws axios azure babel bash bcrypt bun cargo chinese christmas chrome copilot cors
cpp csharp css csv curl dd december django docker dockerfile dotenv english eslint february flask french friday gcp
gemini german gh golang google gpt gradle graphql hh html ios italian january japanese java javascript jest jquery jsx
july june kotlin kubernetes laravel linux mac macos makefile march markdown maven microsoft mm monday mongodb mysql
nextjs nginx nodejs november numpy october openai pandas php pip pnpm postgres prettier prisma pytest python rails react
redis redux ruby ruff rust sass saturday september spanish springboot sql sqlite storybook sunday svelte swift tailwind
thursday toml tsconfig tsx tuesday typescript ubuntu uv vercel vim vite vitest vscode vue webpack wednesday windows xml
yaml yarn yml yy yyyy
"""
"""As ordinary as those, also with a capital letter."""

SHORT_FORMS = {
    "arg": "argument",
    "args": "argument",
    "dep": "dependency",
    "deps": "dependency",
    "dir": "directory",
    "doc": "document",
    "k8s": "kubernetes",
    "perf": "performance",
    "postgresql": "postgres",
    "pr": "pull request",
    "prs": "pull request",
    "repo": "repository",
    "repos": "repository",
}
